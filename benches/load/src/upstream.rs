//! A model server that gives every request the same reply, or one for each round of searches.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use memchr::memmem::find_iter;

use crate::{http, small_thread};

/// A reply, as the writes that send it and the pause between them.
struct Script {
    writes: Vec<String>,
    pause: Duration,
}

fn json(body: &str) -> String {
    let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length";
    format!("{head}: {}\r\n\r\n{body}", body.len())
}

/// Each event is an HTTP chunk. With a pause, each is also a write of its own, but for the last
/// three (the finish, the usage and the end mark), which real servers send together.
fn script(reply: &str, pause: Duration) -> Script {
    if reply.starts_with('{') {
        return Script { writes: vec![json(reply)], pause };
    }
    let chunk = |event: &str| format!("{:x}\r\n{event}\r\n", event.len());
    let mut writes: Vec<String> = reply.split_inclusive("\n\n").map(chunk).collect();
    let head =
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
    writes[0].insert_str(0, head);
    let together = if pause.is_zero() { 0 } else { writes.len().saturating_sub(4) };
    let tail = writes.split_off(together).concat() + "0\r\n\r\n";
    writes.push(tail);
    Script { writes, pause }
}

fn serve_connection(mut socket: TcpStream, current: &RwLock<Arc<Vec<Script>>>) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let (mut reader, mut body) = (BufReader::new(socket.try_clone().ok()?), Vec::new());
    loop {
        let first_line = http::read(&mut reader, &mut body)?.first_line;
        if first_line.starts_with("POST") {
            let scripts = current.read().ok()?.clone();
            let results = find_iter(&body, r#""tool_call_id":"call_search"#);
            let script = scripts.get(results.take(scripts.len().saturating_sub(1)).count())?;
            for (position, piece) in script.writes.iter().enumerate() {
                if position > 0 {
                    std::thread::sleep(script.pause);
                }
                socket.write_all(piece.as_bytes()).ok()?;
            }
            continue;
        }
        if let Some(target) = first_line.strip_prefix("PUT /") {
            let pause = Duration::from_millis(target.split(' ').next()?.parse().ok()?);
            let replies = std::str::from_utf8(&body).ok()?.split('\x0c');
            *current.write().ok()? = Arc::new(replies.map(|reply| script(reply, pause)).collect());
        }
        socket.write_all(json(r#"{"object":"list","data":[{"id":"m"}]}"#).as_bytes()).ok()?;
    }
}

/// Answers every request with the reply that the last PUT gave it. Form feeds part the rounds.
pub fn serve(port: u16) {
    let current = Arc::new(RwLock::default());
    for socket in TcpListener::bind(("127.0.0.1", port)).expect("a free port").incoming().flatten()
    {
        let current = current.clone();
        small_thread().spawn(move || serve_connection(socket, &current)).expect("a thread");
    }
}
