//! An HTTP server on loopback that gives one answer to all, as no real agent would.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// Each of `headers` ends in CRLF.
    pub fn answering(status: &str, headers: &str, body: impl AsRef<[u8]>) -> Self {
        let (listener, body) = (TcpListener::bind("127.0.0.1:0").unwrap(), body.as_ref());
        let mock = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let head = format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        let (answer, requests) = ([head.as_bytes(), body].concat(), mock.requests.clone());
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (mut reader, mut request) = (BufReader::new(&client), String::new());
                while reader.read_line(&mut request).is_ok_and(|length| length > 2) {}
                requests.lock().unwrap().push(request);
                let _ = client.write_all(&answer);
            }
        });
        mock
    }

    /// The head of each.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
