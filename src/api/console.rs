//! The web console's files. They hold no data: the page calls the API as any other client does.

use axum::{Router, http::header, response::Redirect, routing::get};

/// Only these files load, only the API is called, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    ("", "text/html; charset=utf-8", include_str!("console/index.html")),
    ("console.css", "text/css; charset=utf-8", include_str!("console/console.css")),
    ("icon.svg", "image/svg+xml", include_str!("console/icon.svg")),
    ("api.js", SCRIPT, include_str!("console/api.js")),
    ("approvals.js", SCRIPT, include_str!("console/approvals.js")),
    ("dom.js", SCRIPT, include_str!("console/dom.js")),
    ("jobs.js", SCRIPT, include_str!("console/jobs.js")),
    ("main.js", SCRIPT, include_str!("console/main.js")),
    ("overview.js", SCRIPT, include_str!("console/overview.js")),
    ("parts.js", SCRIPT, include_str!("console/parts.js")),
    ("proposal.js", SCRIPT, include_str!("console/proposal.js")),
    ("sandboxes.js", SCRIPT, include_str!("console/sandboxes.js")),
    ("words.js", SCRIPT, include_str!("console/words.js")),
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    // Relative, as are the page's own addresses, so that a proxy may put the server below a path.
    let entrance = get(async || Redirect::temporary("console/"));
    let router = Router::new().route("/", entrance.clone()).route("/console", entrance);
    FILES.iter().fold(router, |router, &(name, media_type, content)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::X_FRAME_OPTIONS, "DENY"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        // A page that opens the console keeps no handle with which to swap one proposal for another.
        let isolation = [("cross-origin-opener-policy", "same-origin")];
        router.route(
            &format!("/console/{name}"),
            get(move || std::future::ready((headers.clone(), isolation, content))),
        )
    })
}
