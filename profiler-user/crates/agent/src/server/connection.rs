//! Accepts connections, a bounded number at a time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use model::{in_words, problem};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use super::peer::Peer;

const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 64 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(300);
/// Longer than the longest `/debug/pprof/profile`.
const LAST_REQUEST_TIME: Duration = Duration::from_secs(420);
const HEADER_TIME: Duration = Duration::from_secs(10);

pub async fn bind(address: &str) -> Result<TcpListener> {
    // `:7411` and `7411` are common ways to write an address.
    let full = match address.strip_prefix(':') {
        Some(port) => format!("0.0.0.0:{port}"),
        None if address.parse::<u16>().is_ok() => format!("127.0.0.1:{address}"),
        None => address.to_owned(),
    };
    let bound = match (TcpListener::bind(&full).await, full.strip_prefix("[::]:")) {
        // One configuration serves nodes with and without IPv6.
        (Err(error), Some(port)) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
            TcpListener::bind(format!("0.0.0.0:{port}")).await
        }
        (bound, _) => bound,
    };
    bound.map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::AddrInUse => {
                "stop what listens there (`ss -ltnp` shows it), or give --listen another port"
            }
            _ => "give --listen an address of this host and a free port, such as 127.0.0.1:7411",
        };
        problem(format!("cannot listen on {address}: {}", in_words(&error)), advice)
    })
}

struct Connection {
    task: JoinHandle<()>,
    peer: Arc<Peer>,
}

impl Connection {
    fn start(stream: TcpStream, peer: Peer, routes: Router, tls: Option<TlsAcceptor>) -> Self {
        let peer = Arc::new(peer);
        let routes =
            routes.layer(middleware::from_fn(while_answering)).layer(Extension(peer.clone()));
        let task = tokio::spawn(async move {
            let Some(tls) = tls else { return converse(stream, routes).await };
            if let Ok(Ok(stream)) = tokio::time::timeout(HEADER_TIME, tls.accept(stream)).await {
                converse(stream, routes).await;
            }
        });
        Self { task, peer }
    }
}

/// A request that is given up takes its connection with it, so the mark cannot go stale.
async fn while_answering(
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    next: Next,
) -> Response {
    peer.set_waiting(true);
    let response = next.run(request).await;
    peer.set_waiting(false);
    response
}

pub async fn serve(listener: &TcpListener, routes: Router, tls: Option<TlsAcceptor>) {
    let mut connections: Vec<Connection> = Vec::new();
    loop {
        let Ok((stream, remote)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(local) = stream.local_addr() else { continue };
        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            make_room(&mut connections);
        }
        let peer = Peer::new(local, remote);
        connections.push(Connection::start(stream, peer, routes.clone(), tls.clone()));
        // Lets a request that has arrived be read, before a crowd behind it takes its place.
        tokio::task::yield_now().await;
    }
}

/// Closes the oldest of the connections with the least standing, so that clients which only hold
/// connections neither lock others out nor cut their answers.
fn make_room(connections: &mut Vec<Connection>) {
    let least = (0..connections.len()).min_by_key(|&index| connections[index].peer.standing());
    if let Some(index) = least {
        log::info!("{MAX_CONNECTIONS} connections are open, so one is closed");
        connections.remove(index).task.abort();
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_buf_size(MAX_HEADER_BYTES)
        .title_case_headers(true);
    let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    tokio::pin!(connection);
    if tokio::time::timeout(KEEP_ALIVE, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = tokio::time::timeout(LAST_REQUEST_TIME, connection).await;
    }
}
