//! Makes an agent on this machine answer as if it had a machine of its own. The first time that it is
//! asked something, it works alone and is timed. After that, its answer is repeated as late.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

type Answers = Mutex<HashMap<String, Arc<(Vec<u8>, Duration)>>>;

static ALONE: Mutex<()> = Mutex::new(());

/// Returns the address that stands for `agent`.
pub fn before(agent: &str) -> io::Result<String> {
    let (listener, shared) =
        (TcpListener::bind("127.0.0.1:0")?, Arc::new((agent.to_owned(), Answers::default())));
    let address = listener.local_addr()?.to_string();
    std::thread::spawn(move || {
        for (client, shared) in listener.incoming().flatten().zip(std::iter::repeat(shared)) {
            std::thread::spawn(move || answer(&client, &shared.0, &shared.1));
        }
    });
    Ok(address)
}

fn answer(mut client: &TcpStream, agent: &str, answers: &Answers) -> io::Result<()> {
    let lines =
        BufReader::new(client).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
    let Some(question) = Vec::from_iter(lines).into_iter().next() else { return Ok(()) };
    let answers = || answers.lock().unwrap_or_else(PoisonError::into_inner);
    let known = answers().get(&question).cloned();
    if let Some(known) = known {
        std::thread::sleep(known.1);
        return client.write_all(&known.0);
    }
    let (_alone, start, mut bytes) = (ALONE.lock(), Instant::now(), Vec::new());
    let mut stream = TcpStream::connect(agent)?;
    stream.write_all(
        format!("{question}\r\nHost: localhost\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    stream.read_to_end(&mut bytes)?;
    answers().insert(question, Arc::new((bytes.clone(), start.elapsed())));
    client.write_all(&bytes)
}
