//! requests: a service on tokio whose three endpoints share all their code, and a client that asks
//! them at 6:3:1. Each request yields, so that it moves between threads. It needs the crates
//! `tokio` and `custom-labels`.

use custom_labels::asynchronous::Label;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const ENDPOINTS: [&str; 10] =
    ["cart", "search", "cart", "cart", "pay", "cart", "search", "cart", "search", "cart"];

#[inline(never)]
fn work() {
    (0..200_000u64).for_each(|turn| _ = std::hint::black_box(turn));
}

async fn handle() {
    for _ in 0..4 {
        work();
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    while let Some(endpoint) = lines.next_line().await? {
        handle().with_label("endpoint", endpoint).await;
        lines.get_mut().write_all(b"done\n").await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut clients = tokio::task::JoinSet::<std::io::Result<()>>::new();
    for first in 0..8 {
        let mut lines = BufReader::new(TcpStream::connect(listener.local_addr()?).await?).lines();
        tokio::spawn(serve(listener.accept().await?.0));
        clients.spawn(async move {
            for endpoint in ENDPOINTS.iter().cycle().skip(first).take(2000) {
                lines.get_mut().write_all(format!("{endpoint}\n").as_bytes()).await?;
                lines.next_line().await?;
            }
            Ok(())
        });
    }
    clients.join_all().await.into_iter().collect()
}
