"""Finding things on a page as a person does."""


def card(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


def fact(within, label):
    return within.locator(f'dt:text-is("{label}") + dd')


def tab_to(page, target):
    target.wait_for()
    for _ in range(200):
        page.keyboard.press("Tab")
        if target.evaluate("it => it === document.activeElement"):
            return
    raise AssertionError("the keyboard does not reach it")
