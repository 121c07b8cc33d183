//! Compiles every Rust example in the manual.

#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    receiving: "docs/receiving.md",
    stores: "docs/stores.md",
    testing: "docs/testing.md",
    workers: "docs/workers.md",
}
