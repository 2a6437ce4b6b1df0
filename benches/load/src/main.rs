//! The benchmark's rig. It talks only to loopback.
//!
//! `respgate-load upstream PORT` serves whatever was last sent to it as `PUT /PAUSE_MS`.
//! `respgate-load http|websocket PORT PATH BODY_FILE CONNECTIONS SECONDS RATE MARK PROTOCOL
//! [HEADER ...]` prints "good bad p50 p99 first_p50 first_p99", in microseconds. A RATE of 0 is a
//! closed loop. PROTOCOL is that of the replies: responses, messages, chat or any. BODY_FILE
//! has a body on each line. Each connection sends its own share of them, in turn.

mod client;
mod http;
mod reply;
mod upstream;

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let port = args[1].parse().expect("PORT");
    if args[0] == "upstream" {
        return upstream::serve(port);
    }
    let file = std::fs::read(&args[3]).expect("BODY_FILE");
    client::run(&client::Load {
        websocket: args[0] == "websocket",
        port,
        path: &args[2],
        bodies: file.split(|byte| *byte == b'\n').collect(),
        connections: args[4].parse().expect("CONNECTIONS"),
        seconds: args[5].parse().expect("SECONDS"),
        rate: args[6].parse().expect("RATE"),
        mark: args[7].as_bytes(),
        protocol: reply::Protocol::named(&args[8]).expect("PROTOCOL"),
        headers: &args[9..],
    });
}

/// Ten thousand streams are ten thousand threads.
fn small_thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(128 << 10)
}
