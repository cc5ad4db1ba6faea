//! The four guarantees, with the controller killed, frozen and restarted.

mod at_most_once;
mod fenced;
mod no_harm;
mod no_leaks;
