// Rust reports a stack overflow only if it found no handler at start-up.
fn descend(depth: u64) -> u64 {
    let room = [depth; 64];
    if depth == u64::MAX { 0 } else { descend(depth + 1) + room[3] }
}

fn main() {
    println!("{}", descend(0));
}
