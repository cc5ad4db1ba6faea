/* PID 1 of a node, and of a Pod's own namespaces: it reaps, and ends on a signal. */
#include <signal.h>
#include <unistd.h>

static void end(int number) { _exit(128 + number); }

int main(void) {
    signal(SIGCHLD, SIG_IGN);
    signal(SIGINT, end);
    signal(SIGTERM, end);
    for (;;) pause();
}
