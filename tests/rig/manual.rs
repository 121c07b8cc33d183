//! Compiles every Rust example in the manual.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    actix: "docs/actix.md",
    axum: "docs/axum.md",
    mounts: "docs/mounts.md",
    warp: "docs/warp.md",
    receiving: "docs/receiving.md",
    stores: "docs/stores.md",
    testing: "docs/testing.md",
    workers: "docs/workers.md",
}
