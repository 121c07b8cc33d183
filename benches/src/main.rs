//! Measures hookwell. Run it through `scripts/bench`.

mod fill;
mod size;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    size::run().await
}
