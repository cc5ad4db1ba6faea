//! What a command does, through the HTTP API alone.

mod fields;
mod ids;
mod input;
mod limits;
mod output;
mod processes;

use crate::support::{Run, Service, json};

/// Checks one run in each class.
fn in_classes(classes: &[&str], check: impl Fn(&Run)) {
    let service = Service::start();
    for class in classes {
        eprintln!("in the class {class}");
        check(&service.leased(json!({"class": class})));
    }
}

fn in_default_image(check: impl Fn(&Run)) {
    in_classes(&["default"], check);
}

fn in_both_images(check: impl Fn(&Run)) {
    in_classes(&["default", "busybox"], check);
}

fn base64(bytes: impl AsRef<[u8]>) -> String {
    base64_simd::STANDARD.encode_to_string(bytes)
}

#[track_caller]
fn assert_no_process(run: &Run) {
    assert_eq!(run.processes(), [""; 0]);
}
