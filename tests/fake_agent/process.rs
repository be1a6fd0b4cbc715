//! The process of a scripted agent. It joins its standard streams to the test at the loopback address
//! in its argument, and the test plays the agent.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};

fn main() -> io::Result<()> {
    let mut from_test = TcpStream::connect(std::env::args().nth(1).unwrap_or_default())?;
    from_test.set_nodelay(true)?;
    let mut to_test = from_test.try_clone()?;
    writeln!(to_test, "{}", std::process::id())?;
    std::thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut to_test)?;
        to_test.shutdown(Shutdown::Both)
    });
    io::copy(&mut from_test, &mut io::stdout())?;
    eprintln!("the test closed the connection");
    Ok(())
}
