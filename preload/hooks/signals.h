/*
 * Crash handlers that the program cannot see. The JVM, Go, Rust and Python all inspect the previous handler and act on
 * it, so ours stands only where the default would, and is reported as the default.
 */
#pragma once

void signals_install(void);
