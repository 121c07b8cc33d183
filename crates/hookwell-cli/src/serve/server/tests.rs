//! Tests of time-outs that are too long to wait for, run on Tokio's paused clock.

use std::future::{pending, ready};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

async fn skip(seconds: u64) {
    tokio::time::pause();
    sleep(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

async fn is_answered(stream: &mut TcpStream) -> bool {
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.is_ok()
        && stream.read(&mut [0; 1024]).await.is_ok_and(|length| length > 0)
}

#[tokio::test]
async fn an_idle_connection_outlasts_600_seconds_and_then_closes() {
    let listener = listen(([127, 0, 0, 1], 0).into()).unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    tokio::spawn(run(listener, Connections::new(8), |_| ready(not_found()), pending::<()>()));
    assert!(is_answered(&mut stream).await);
    for _ in 0..2 {
        skip(601).await;
        assert!(is_answered(&mut stream).await);
    }
    skip(621).await;
    assert!(!is_answered(&mut stream).await);
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_is_being_answered_is_never_closed() {
    let connections = Connections::new(1);
    let place = connections.add();
    // A request arrives just after the connection was chosen for closing.
    place.connection.close_if_still(place.connection.phase());
    place.connection.begin_request();
    tokio::select! {
        () = connections.make_room() => panic!("there is no room"),
        () = place.connection.should_close() => panic!("it was closed"),
        () = sleep(Duration::from_secs(700)) => {}
    }
}
