// Written by tests/release/list_api.py from a release. Never edit it.

// farside::Atomic
const _: () = { fn _f<'a, T>(it: farside::Atomic<'a, T>) { if let farside::Atomic { .. } = it {  } } };
const _: () = { fn _f<T>(this: farside::Atomic<'_, T>) -> farside::Op<T> where T: farside::AtomicValue { <farside::Atomic<'_, T>>::load(this) } };
const _: () = { fn _f<T>(this: farside::Atomic<'_, T>, value: T) -> farside::Op<()> where T: farside::AtomicValue { <farside::Atomic<'_, T>>::store(this, value) } };
const _: () = { fn _f<T>(this: farside::Atomic<'_, T>, value: T) -> farside::Op<T> where T: farside::AtomicValue { <farside::Atomic<'_, T>>::swap(this, value) } };
const _: () = { fn _f<T>(this: farside::Atomic<'_, T>, expected: T, new: T) -> farside::Op<T> where T: farside::AtomicValue { <farside::Atomic<'_, T>>::compare_and_swap(this, expected, new) } };
const _: () = { fn _f<T>(this: farside::Atomic<'_, T>, value: T) -> farside::Op<T> where T: farside::AtomicValue { <farside::Atomic<'_, T>>::fetch_add(this, value) } };
const _: () = { fn _f<T>(this: farside::Atomic<'_, T>, value: T) -> farside::Op<T> where T: farside::AtomicValue { <farside::Atomic<'_, T>>::fetch_min(this, value) } };
const _: () = { fn _f<T>(this: farside::Atomic<'_, T>, value: T) -> farside::Op<T> where T: farside::AtomicValue { <farside::Atomic<'_, T>>::fetch_max(this, value) } };
const _: () = { fn _f<T>(this: farside::Atomic<'_, T>, value: T) -> farside::Op<T> where T: farside::AtomicInteger { <farside::Atomic<'_, T>>::fetch_and(this, value) } };
const _: () = { fn _f<T>(this: farside::Atomic<'_, T>, value: T) -> farside::Op<T> where T: farside::AtomicInteger { <farside::Atomic<'_, T>>::fetch_or(this, value) } };
const _: () = { fn _f<T>(this: farside::Atomic<'_, T>, value: T) -> farside::Op<T> where T: farside::AtomicInteger { <farside::Atomic<'_, T>>::fetch_xor(this, value) } };
const _: () = { fn _f<'a, T>(it: farside::Atomic<'a, T>) -> impl Send { it } };
const _: () = { fn _f<'a, T>(it: farside::Atomic<'a, T>) -> impl Sync { it } };
const _: () = { fn _f<'a, T>(it: farside::Atomic<'a, T>) -> impl Unpin { it } };
const _: () = { fn _f<'a, T>(it: farside::Atomic<'a, T>) -> impl Clone where T: Clone { it } };
const _: () = { fn _f<'a, T>(it: farside::Atomic<'a, T>) -> impl Copy where T: Copy { it } };
const _: () = { fn _f<'a, T>(it: farside::Atomic<'a, T>) -> impl std::fmt::Debug where T: std::fmt::Debug { it } };

// farside::AtomicInteger
const _: () = { fn _f(it: impl farside::AtomicInteger) -> impl farside::AtomicValue { it } };
const _: () = { fn _f(it: u32) -> impl farside::AtomicInteger { it } };
const _: () = { fn _f(it: i32) -> impl farside::AtomicInteger { it } };
const _: () = { fn _f(it: u64) -> impl farside::AtomicInteger { it } };
const _: () = { fn _f(it: i64) -> impl farside::AtomicInteger { it } };

// farside::AtomicValue
const _: () = { fn _f(it: impl farside::AtomicValue) -> impl farside::Pod { it } };
const _: () = { fn _f(it: u32) -> impl farside::AtomicValue { it } };
const _: () = { fn _f(it: i32) -> impl farside::AtomicValue { it } };
const _: () = { fn _f(it: f32) -> impl farside::AtomicValue { it } };
const _: () = { fn _f(it: u64) -> impl farside::AtomicValue { it } };
const _: () = { fn _f(it: i64) -> impl farside::AtomicValue { it } };
const _: () = { fn _f(it: f64) -> impl farside::AtomicValue { it } };

// farside::Builder
const _: () = { fn _f(it: farside::Builder) { if let farside::Builder { .. } = it {  } } };
const _: () = { fn _f<A, R>(this: farside::Builder, rpc: farside::Rpc<A, R>, handler: impl Fn(&farside::Context, A) -> R + Send + Sync + 'static) -> farside::Builder where A: serde::de::DeserializeOwned + 'static, R: serde::ser::Serialize + 'static { <farside::Builder>::on::<A, R>(this, rpc, handler) } };
const _: () = { fn _f<A, R, F>(this: farside::Builder, rpc: farside::Rpc<A, R>, handler: impl Fn(farside::Context, A) -> F + Send + Sync + 'static) -> farside::Builder where A: serde::de::DeserializeOwned + Send + 'static, R: serde::ser::Serialize + 'static, F: std::future::Future<Output = R> + Send + 'static { <farside::Builder>::on_async::<A, R, F>(this, rpc, handler) } };
const _: () = { fn _f(this: farside::Builder, id: farside::RequestId, handler: impl Fn(&farside::Context, &farside::Message<'_>, farside::Reply<'_>) + Send + Sync + 'static) -> farside::Builder { <farside::Builder>::on_request(this, id, handler) } };
const _: () = { fn _f(this: farside::Builder, id: farside::ReplyId, handler: impl Fn(&farside::Context, &farside::Message<'_>) + Send + Sync + 'static) -> farside::Builder { <farside::Builder>::on_reply(this, id, handler) } };
const _: () = { fn _f(this: farside::Builder, spawn: impl Fn(std::pin::Pin<Box<dyn std::future::Future<Output = ()> + Send>>) + Send + Sync + 'static) -> farside::Builder { <farside::Builder>::spawner(this, spawn) } };
const _: () = { fn _f(this: farside::Builder, bytes: usize) -> farside::Builder { <farside::Builder>::segment(this, bytes) } };
const _: () = { fn _f(this: farside::Builder, name: impl Into<String>) -> farside::Builder { <farside::Builder>::provider(this, name) } };
const _: () = { fn _f(this: farside::Builder, names: impl Into<String>) -> farside::Builder { <farside::Builder>::iface(this, names) } };
const _: () = { fn _f(this: farside::Builder, shm: bool) -> farside::Builder { <farside::Builder>::shm(this, shm) } };
const _: () = { fn _f(this: farside::Builder, mode: farside::WaitMode) -> farside::Builder { <farside::Builder>::wait(this, mode) } };
const _: () = { fn _f(this: farside::Builder, lanes: usize) -> farside::Builder { <farside::Builder>::lanes(this, lanes) } };
const _: () = { fn _f(this: farside::Builder, coalesce: bool) -> farside::Builder { <farside::Builder>::coalesce(this, coalesce) } };
const _: () = { fn _f(this: farside::Builder, timeout: std::time::Duration) -> farside::Builder { <farside::Builder>::peer_timeout(this, timeout) } };
const _: () = { fn _f(this: farside::Builder, credits: usize) -> farside::Builder { <farside::Builder>::credits(this, credits) } };
const _: () = { fn _f(this: farside::Builder) -> farside::Result<farside::Job> { <farside::Builder>::start(this) } };
const _: () = { fn _f(it: farside::Builder) -> impl Send { it } };
const _: () = { fn _f(it: farside::Builder) -> impl Sync { it } };
const _: () = { fn _f(it: farside::Builder) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::Builder) -> impl Default { it } };
const _: () = { fn _f(it: farside::Builder) -> impl std::fmt::Debug { it } };

// farside::Context
const _: () = { fn _f(it: farside::Context) { if let farside::Context { .. } = it {  } } };
const _: () = { fn _f(this: &farside::Context) -> usize { <farside::Context>::sender(this) } };
const _: () = { fn _f<'this>(this: &'this farside::Context) -> &'this farside::Job { <farside::Context>::job(this) } };
const _: () = { fn _f(it: farside::Context) -> impl Send { it } };
const _: () = { fn _f(it: farside::Context) -> impl Sync { it } };
const _: () = { fn _f(it: farside::Context) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::Context) -> impl Clone { it } };
const _: () = { fn _f(it: farside::Context) -> impl std::fmt::Debug { it } };

// farside::Counters
const _: () = { fn _f(it: farside::Counters) { if let farside::Counters { messages_sent: _messages_sent, messages_handled: _messages_handled, puts: _puts, gets: _gets, atomics: _atomics, bytes_put: _bytes_put, bytes_got: _bytes_got, packets_sent: _packets_sent, packets_received: _packets_received, packets_dropped: _packets_dropped, credit_waits: _credit_waits, handler_panics: _handler_panics, .. } = it { let _: *const u64 = &raw const _messages_sent; let _: *const u64 = &raw const _messages_handled; let _: *const u64 = &raw const _puts; let _: *const u64 = &raw const _gets; let _: *const u64 = &raw const _atomics; let _: *const u64 = &raw const _bytes_put; let _: *const u64 = &raw const _bytes_got; let _: *const u64 = &raw const _packets_sent; let _: *const u64 = &raw const _packets_received; let _: *const u64 = &raw const _packets_dropped; let _: *const u64 = &raw const _credit_waits; let _: *const u64 = &raw const _handler_panics; } } };
const _: () = { fn _f(it: farside::Counters) -> impl Send { it } };
const _: () = { fn _f(it: farside::Counters) -> impl Sync { it } };
const _: () = { fn _f(it: farside::Counters) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::Counters) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::Counters) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::Counters) -> impl Clone { it } };
const _: () = { fn _f(it: farside::Counters) -> impl Copy { it } };
const _: () = { fn _f(it: farside::Counters) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::Counters) -> impl Default { it } };
const _: () = { fn _f(it: farside::Counters) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::Counters) -> impl Eq { it } };
const _: () = { fn _f(it: farside::Counters) -> impl serde::ser::Serialize { it } };

// farside::Error
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Setting { 0: _0 } = it { let _: *const String = &raw const _0; let _: farside::Error = farside::Error::Setting { 0: _0 }; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Launch { 0: _0 } = it { let _: *const String = &raw const _0; let _: farside::Error = farside::Error::Launch { 0: _0 }; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Network { 0: _0 } = it { let _: *const String = &raw const _0; let _: farside::Error = farside::Error::Network { 0: _0 }; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::System { 0: _0 } = it { let _: *const String = &raw const _0; let _: farside::Error = farside::Error::System { 0: _0 }; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Invalid { 0: _0 } = it { let _: *const String = &raw const _0; let _: farside::Error = farside::Error::Invalid { 0: _0 }; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Mismatch { 0: _0 } = it { let _: *const String = &raw const _0; let _: farside::Error = farside::Error::Mismatch { 0: _0 }; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Encoding { 0: _0 } = it { let _: *const String = &raw const _0; let _: farside::Error = farside::Error::Encoding { 0: _0 }; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::NoSuchRank { rank: _rank, size: _size, .. } = it { let _: *const usize = &raw const _rank; let _: *const usize = &raw const _size; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::OutOfRange { offset: _offset, count: _count, len: _len, .. } = it { let _: *const usize = &raw const _offset; let _: *const usize = &raw const _count; let _: *const usize = &raw const _len; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::TooLarge { what: _what, size: _size, limit: _limit, .. } = it { let _: *const &'static str = &raw const _what; let _: *const usize = &raw const _size; let _: *const usize = &raw const _limit; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::InHandler {  } = it { let _: farside::Error = farside::Error::InHandler; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Full { rank: _rank, .. } = it { let _: *const usize = &raw const _rank; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Handler { rank: _rank, name: _name, cause: _cause, .. } = it { let _: *const usize = &raw const _rank; let _: *const String = &raw const _name; let _: *const String = &raw const _cause; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Lost { rank: _rank, host: _host, cause: _cause, .. } = it { let _: *const usize = &raw const _rank; let _: *const String = &raw const _host; let _: *const String = &raw const _cause; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Unreachable { rank: _rank, host: _host, cause: _cause, .. } = it { let _: *const usize = &raw const _rank; let _: *const String = &raw const _host; let _: *const String = &raw const _cause; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Released {  } = it { let _: farside::Error = farside::Error::Released; } } };
const _: () = { fn _f(it: farside::Error) { if let farside::Error::Finished {  } = it { let _: farside::Error = farside::Error::Finished; } } };
const _: () = { fn _f(this: &farside::Error) -> Option<usize> { <farside::Error>::failed_rank(this) } };
const _: () = { fn _f(it: farside::Error) -> impl Send { it } };
const _: () = { fn _f(it: farside::Error) -> impl Sync { it } };
const _: () = { fn _f(it: farside::Error) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::Error) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::Error) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::Error) -> impl Clone { it } };
const _: () = { fn _f(it: farside::Error) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::Error) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::Error) -> impl Eq { it } };
const _: () = { fn _f(it: farside::Error) -> impl std::error::Error { it } };
const _: () = { fn _f(it: farside::Error) -> impl std::fmt::Display { it } };

// farside::Group
const _: () = { fn _f<T>(it: farside::Group<T>) { if let farside::Group { .. } = it {  } } };
const _: () = { fn _f(it: farside::Group) -> farside::Group<()> { it } };
const _: () = { fn _f<T>() -> farside::Group<T> { <farside::Group<T>>::new() } };
const _: () = { fn _f<T>(this: &mut farside::Group<T>, op: farside::Op<T>) { <farside::Group<T>>::push(this, op) } };
const _: () = { fn _f<T>(this: &farside::Group<T>) -> usize { <farside::Group<T>>::len(this) } };
const _: () = { fn _f<T>(this: &farside::Group<T>) -> bool { <farside::Group<T>>::is_empty(this) } };
const _: () = { fn _f<T>(this: farside::Group<T>) -> farside::Result<Vec<T>> { <farside::Group<T>>::wait(this) } };
const _: () = { fn _f<T>(it: farside::Group<T>) -> impl Send where T: Send { it } };
const _: () = { fn _f<T>(it: farside::Group<T>) -> impl Sync where T: Sync { it } };
const _: () = { fn _f<T>(it: farside::Group<T>) -> impl Unpin { it } };
const _: () = { fn _f<T>(it: farside::Group<T>) -> impl std::future::Future<Output = std::result::Result<Vec<T>, farside::Error>> { it } };
const _: () = { fn _f<T>(it: farside::Group<T>) -> impl Default { it } };
const _: () = { fn _f<T>(it: farside::Group<T>) -> impl std::iter::Extend<farside::Op<T>> { it } };
const _: () = { fn _f<T>(it: farside::Group<T>) -> impl std::iter::FromIterator<farside::Op<T>> { it } };
const _: () = { fn _f<T>(it: farside::Group<T>) -> impl std::fmt::Debug { it } };

// farside::Info
const _: () = { fn _f(it: farside::Info) { if let farside::Info { provider: _provider, libfabric: _libfabric, interface: _interface, address: _address, shm: _shm, wait: _wait, lanes: _lanes, coalesce: _coalesce, peer_timeout: _peer_timeout, credits: _credits, .. } = it { let _: *const Option<String> = &raw const _provider; let _: *const Option<String> = &raw const _libfabric; let _: *const Option<String> = &raw const _interface; let _: *const Option<String> = &raw const _address; let _: *const bool = &raw const _shm; let _: *const farside::WaitMode = &raw const _wait; let _: *const usize = &raw const _lanes; let _: *const bool = &raw const _coalesce; let _: *const std::time::Duration = &raw const _peer_timeout; let _: *const usize = &raw const _credits; } } };
const _: () = { fn _f(it: farside::Info) -> impl Send { it } };
const _: () = { fn _f(it: farside::Info) -> impl Sync { it } };
const _: () = { fn _f(it: farside::Info) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::Info) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::Info) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::Info) -> impl Clone { it } };
const _: () = { fn _f(it: farside::Info) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::Info) -> impl serde::ser::Serialize { it } };

// farside::Job
const _: () = { fn _f(it: farside::Job) { if let farside::Job { .. } = it {  } } };
const _: () = { fn _f(this: &farside::Job) -> farside::Team { <farside::Job>::world(this) } };
const _: () = { fn _f(this: &farside::Job) -> farside::Op<()> { <farside::Job>::barrier(this) } };
const _: () = { fn _f() -> farside::Builder { <farside::Job>::builder() } };
const _: () = { fn _f(this: &farside::Job) -> usize { <farside::Job>::rank(this) } };
const _: () = { fn _f(this: &farside::Job) -> usize { <farside::Job>::size(this) } };
const _: () = { fn _f<'this>(this: &'this farside::Job) -> &'this farside::Info { <farside::Job>::info(this) } };
const _: () = { fn _f(this: &farside::Job, rank: usize) -> farside::Result<farside::Place> { <farside::Job>::place(this, rank) } };
const _: () = { fn _f(this: &farside::Job, rank: usize) -> Option<farside::Error> { <farside::Job>::failure(this, rank) } };
const _: () = { fn _f(this: &farside::Job) -> farside::Counters { <farside::Job>::counters(this) } };
const _: () = { fn _f<T>(this: &farside::Job, value: T) -> farside::Result<()> where T: Send + Sync + 'static { <farside::Job>::set_state::<T>(this, value) } };
const _: () = { fn _f<'this, T>(this: &'this farside::Job) -> Option<&'this T> where T: Send + Sync + 'static { <farside::Job>::state::<T>(this) } };
const _: () = { fn _f(this: &farside::Job) -> farside::Result<()> { <farside::Job>::poll(this) } };
const _: () = { fn _f(this: &farside::Job) -> farside::Result<()> { <farside::Job>::try_poll(this) } };
const _: () = { fn _f(this: &farside::Job) { <farside::Job>::flush(this) } };
const _: () = { fn _f(this: &farside::Job, condition: impl Fn() -> bool + Sync) -> farside::Result<()> { <farside::Job>::wait_until(this, condition) } };
const _: () = { fn _f(this: &farside::Job, rank: usize, condition: impl Fn() -> bool + Sync) -> farside::Result<()> { <farside::Job>::wait_on(this, rank, condition) } };
const _: () = { fn _f(this: &farside::Job, rank: usize) -> farside::Op<()> { <farside::Job>::ready(this, rank) } };
const _: () = { fn _f(this: &farside::Job) -> farside::Op<()> { <farside::Job>::quiesce(this) } };
const _: () = { fn _f(this: &farside::Job) -> farside::Op<()> { <farside::Job>::finish(this) } };
const _: () = { fn _f(this: &farside::Job, rank: usize, id: farside::RequestId, args: &[u64]) -> farside::Op<()> { <farside::Job>::request_short(this, rank, id, args) } };
const _: () = { fn _f(this: &farside::Job, rank: usize, id: farside::RequestId, args: &[u64], payload: &[u8]) -> farside::Op<()> { <farside::Job>::request_medium(this, rank, id, args, payload) } };
const _: () = { fn _f<T>(this: &farside::Job, rank: usize, id: farside::RequestId, args: &[u64], data: &[T], segment: &farside::Segment<T>, offset: usize) -> farside::Op<()> where T: farside::Pod { <farside::Job>::request_long::<T>(this, rank, id, args, data, segment, offset) } };
const _: () = { fn _f<A, R>(this: &farside::Job, rank: usize, rpc: farside::Rpc<A, R>, argument: &A) -> farside::Op<R> where A: serde::ser::Serialize + 'static, R: serde::de::DeserializeOwned + 'static { <farside::Job>::call::<A, R>(this, rank, rpc, argument) } };
const _: () = { fn _f<A>(this: &farside::Job, rank: usize, rpc: farside::Rpc<A, ()>, argument: &A) -> farside::Op<()> where A: serde::ser::Serialize + 'static { <farside::Job>::send::<A>(this, rank, rpc, argument) } };
const _: () = { fn _f<T>(this: &farside::Job, len: usize) -> farside::Op<farside::Segment<T>> where T: farside::Pod { <farside::Job>::alloc::<T>(this, len) } };
const _: () = { fn _f<'this>(this: &'this farside::Job) -> Option<&'this farside::Segment<u8>> { <farside::Job>::segment(this) } };
const _: () = { fn _f(it: farside::Job) -> impl Send { it } };
const _: () = { fn _f(it: farside::Job) -> impl Sync { it } };
const _: () = { fn _f(it: farside::Job) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::Job) -> impl Clone { it } };
const _: () = { fn _f(it: farside::Job) -> impl std::fmt::Debug { it } };

// farside::MAX_ARGS
const _: () = { let it: usize = farside::MAX_ARGS; assert!(it == 16usize); };

// farside::MAX_CALL
const _: () = { let it: usize = farside::MAX_CALL; assert!(it == 1_073_741_824usize); };

// farside::MAX_MEDIUM
const _: () = { let it: usize = farside::MAX_MEDIUM; assert!(it == 8_192usize); };

// farside::Message
const _: () = { fn _f<'a>(it: farside::Message<'a>) { if let farside::Message { .. } = it {  } } };
const _: () = { fn _f<'a>(this: &farside::Message<'a>) -> &'a [u64] { <farside::Message<'a>>::args(this) } };
const _: () = { fn _f<'a>(this: &farside::Message<'a>) -> &'a [u8] { <farside::Message<'a>>::payload(this) } };
const _: () = { fn _f<'a>(this: &farside::Message<'a>) -> Option<std::ops::Range<usize>> { <farside::Message<'a>>::landed(this) } };
const _: () = { fn _f<'a>(it: farside::Message<'a>) -> impl Send { it } };
const _: () = { fn _f<'a>(it: farside::Message<'a>) -> impl Sync { it } };
const _: () = { fn _f<'a>(it: farside::Message<'a>) -> impl Unpin { it } };
const _: () = { fn _f<'a>(it: farside::Message<'a>) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f<'a>(it: farside::Message<'a>) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f<'a>(it: farside::Message<'a>) -> impl std::fmt::Debug { it } };

// farside::Op
const _: () = { fn _f<T>(it: farside::Op<T>) { if let farside::Op { .. } = it {  } } };
const _: () = { fn _f<T>(this: farside::Op<T>) -> farside::Result<T> { <farside::Op<T>>::wait(this) } };
const _: () = { fn _f<T>(this: &mut farside::Op<T>, timeout: std::time::Duration) -> Option<farside::Result<T>> { <farside::Op<T>>::wait_timeout(this, timeout) } };
const _: () = { fn _f<T>(this: &mut farside::Op<T>) -> Option<farside::Result<T>> { <farside::Op<T>>::test(this) } };
const _: () = { fn _f<T>(it: farside::Op<T>) -> impl Send where T: Send { it } };
const _: () = { fn _f<T>(it: farside::Op<T>) -> impl Sync where T: Sync { it } };
const _: () = { fn _f<T>(it: farside::Group<T>) -> impl std::iter::Extend<farside::Op<T>> { it } };
const _: () = { fn _f<T>(it: farside::Group<T>) -> impl std::iter::FromIterator<farside::Op<T>> { it } };
const _: () = { fn _f<T>(it: farside::Op<T>) -> impl Unpin { it } };
const _: () = { fn _f<T>(it: farside::Op<T>) -> impl std::future::Future<Output = std::result::Result<T, farside::Error>> { it } };
const _: () = { fn _f<T>(it: farside::Op<T>) -> impl std::fmt::Debug { it } };

// farside::Place
const _: () = { fn _f(it: farside::Place) { if let farside::Place { host: _host, host_id: _host_id, machine_id: _machine_id, .. } = it { let _: *const String = &raw const _host; let _: *const usize = &raw const _host_id; let _: *const usize = &raw const _machine_id; } } };
const _: () = { fn _f(it: farside::Place) -> impl Send { it } };
const _: () = { fn _f(it: farside::Place) -> impl Sync { it } };
const _: () = { fn _f(it: farside::Place) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::Place) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::Place) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::Place) -> impl Clone { it } };
const _: () = { fn _f(it: farside::Place) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::Place) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::Place) -> impl Eq { it } };
const _: () = { fn _f(it: farside::Place) -> impl serde::ser::Serialize { it } };

// farside::Pod
const _: () = { fn _f(it: impl bytemuck::Pod) -> impl farside::Pod { it } };
const _: () = { fn _f(it: impl farside::Pod) -> impl bytemuck::Pod { it } };

// farside::Pod
const _: () = { #[derive(Clone, Copy, bytemuck::Zeroable, farside::Pod)] #[repr(C)] struct _S(u8); };

// farside::Reducible
const _: () = { fn _f(it: impl farside::Reducible) -> impl farside::Pod { it } };
const _: () = { fn _f(it: u8) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: u16) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: u32) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: u64) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: u128) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: usize) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: i8) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: i16) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: i32) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: i64) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: i128) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: isize) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: f32) -> impl farside::Reducible { it } };
const _: () = { fn _f(it: f64) -> impl farside::Reducible { it } };

// farside::Reduction
const _: () = { fn _f<T>(it: farside::Reduction<T>) { if let farside::Reduction { .. } = it {  } } };
const _: () = { fn _f<T>(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> farside::Reduction<T> where T: farside::Pod { <farside::Reduction<T>>::with(function) } };
const _: () = { fn _f<T>() -> farside::Reduction<T> where T: farside::Reducible { <farside::Reduction<T>>::sum() } };
const _: () = { fn _f<T>() -> farside::Reduction<T> where T: farside::Reducible { <farside::Reduction<T>>::product() } };
const _: () = { fn _f<T>() -> farside::Reduction<T> where T: farside::Reducible { <farside::Reduction<T>>::min() } };
const _: () = { fn _f<T>() -> farside::Reduction<T> where T: farside::Reducible { <farside::Reduction<T>>::max() } };
const _: () = { fn _f<T>() -> farside::Reduction<T> where T: farside::Reducible + std::ops::BitAnd<Output = T> + std::ops::BitOr<Output = T> + std::ops::BitXor<Output = T> { <farside::Reduction<T>>::and() } };
const _: () = { fn _f<T>() -> farside::Reduction<T> where T: farside::Reducible + std::ops::BitAnd<Output = T> + std::ops::BitOr<Output = T> + std::ops::BitXor<Output = T> { <farside::Reduction<T>>::or() } };
const _: () = { fn _f<T>() -> farside::Reduction<T> where T: farside::Reducible + std::ops::BitAnd<Output = T> + std::ops::BitOr<Output = T> + std::ops::BitXor<Output = T> { <farside::Reduction<T>>::xor() } };
const _: () = { fn _f<T>(it: farside::Reduction<T>) -> impl Send { it } };
const _: () = { fn _f<T>(it: farside::Reduction<T>) -> impl Sync { it } };
const _: () = { fn _f<T>(it: farside::Reduction<T>) -> impl Unpin { it } };
const _: () = { fn _f<T>(it: farside::Reduction<T>) -> impl Clone where T: Clone { it } };
const _: () = { fn _f<T>(it: farside::Reduction<T>) -> impl std::fmt::Debug { it } };

// farside::Remote
const _: () = { fn _f<'a, T>(it: farside::Remote<'a, T>) { if let farside::Remote { .. } = it {  } } };
const _: () = { fn _f<'a, T>(this: farside::Remote<'a, T>, index: usize) -> farside::Atomic<'a, T> where T: farside::AtomicValue { <farside::Remote<'a, T>>::atomic(this, index) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, offset: usize, data: &[T]) -> farside::Op<()> where T: farside::Pod { <farside::Remote<'_, T>>::put(this, offset, data) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, offset: usize, data: Vec<T>) -> farside::Op<Vec<T>> where T: farside::Pod { <farside::Remote<'_, T>>::put_owned(this, offset, data) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, offset: usize, source: &farside::Segment<T>, range: std::ops::Range<usize>) -> farside::Op<()> where T: farside::Pod { <farside::Remote<'_, T>>::put_from(this, offset, source, range) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, layout: farside::Strided, data: &[T]) -> farside::Op<()> where T: farside::Pod { <farside::Remote<'_, T>>::put_strided(this, layout, data) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, indexes: &[usize], data: &[T]) -> farside::Op<()> where T: farside::Pod { <farside::Remote<'_, T>>::put_indexed(this, indexes, data) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, offset: usize, data: &[T], signals: &farside::Segment<u64>, index: usize) -> farside::Op<()> where T: farside::Pod { <farside::Remote<'_, T>>::put_signal(this, offset, data, signals, index) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, offset: usize, count: usize) -> farside::Op<Vec<T>> where T: farside::Pod { <farside::Remote<'_, T>>::get(this, offset, count) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, offset: usize) -> farside::Op<T> where T: farside::Pod { <farside::Remote<'_, T>>::get_one(this, offset) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, offset: usize, buffer: Vec<T>) -> farside::Op<Vec<T>> where T: farside::Pod { <farside::Remote<'_, T>>::get_into(this, offset, buffer) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, offset: usize, target: &farside::Segment<T>, range: std::ops::Range<usize>) -> farside::Op<()> where T: farside::Pod { <farside::Remote<'_, T>>::get_to(this, offset, target, range) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, layout: farside::Strided) -> farside::Op<Vec<T>> where T: farside::Pod { <farside::Remote<'_, T>>::get_strided(this, layout) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, layout: farside::Strided, buffer: Vec<T>) -> farside::Op<Vec<T>> where T: farside::Pod { <farside::Remote<'_, T>>::get_strided_into(this, layout, buffer) } };
const _: () = { fn _f<T>(this: farside::Remote<'_, T>, indexes: &[usize]) -> farside::Op<Vec<T>> where T: farside::Pod { <farside::Remote<'_, T>>::get_indexed(this, indexes) } };
const _: () = { fn _f<'a, T>(it: farside::Remote<'a, T>) -> impl Send { it } };
const _: () = { fn _f<'a, T>(it: farside::Remote<'a, T>) -> impl Sync { it } };
const _: () = { fn _f<'a, T>(it: farside::Remote<'a, T>) -> impl Unpin { it } };
const _: () = { fn _f<T>(it: farside::Remote<'_, T>) -> impl Clone { it } };
const _: () = { fn _f<T>(it: farside::Remote<'_, T>) -> impl Copy { it } };
const _: () = { fn _f<T>(it: farside::Remote<'_, T>) -> impl std::fmt::Debug { it } };

// farside::Reply
const _: () = { fn _f<'a>(it: farside::Reply<'a>) { if let farside::Reply { .. } = it {  } } };
const _: () = { fn _f<'a>(this: farside::Reply<'a>, id: farside::ReplyId, args: &[u64]) -> farside::Result<()> { <farside::Reply<'a>>::short(this, id, args) } };
const _: () = { fn _f<'a>(this: farside::Reply<'a>, id: farside::ReplyId, args: &[u64], payload: &[u8]) -> farside::Result<()> { <farside::Reply<'a>>::medium(this, id, args, payload) } };
const _: () = { fn _f<'a, T>(this: farside::Reply<'a>, id: farside::ReplyId, args: &[u64], data: &[T], segment: &farside::Segment<T>, offset: usize) -> farside::Result<()> where T: farside::Pod { <farside::Reply<'a>>::long::<T>(this, id, args, data, segment, offset) } };
const _: () = { fn _f<'a>(it: farside::Reply<'a>) -> impl Send { it } };
const _: () = { fn _f<'a>(it: farside::Reply<'a>) -> impl Sync { it } };
const _: () = { fn _f<'a>(it: farside::Reply<'a>) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::Reply<'_>) -> impl std::fmt::Debug { it } };

// farside::ReplyId
const _: () = { fn _f(it: farside::ReplyId) { if let farside::ReplyId { .. } = it {  } } };
const _: () = { const fn _f(name: &'static str) -> farside::ReplyId { <farside::ReplyId>::new(name) } };
const _: () = { fn _f(it: farside::ReplyId) -> impl Send { it } };
const _: () = { fn _f(it: farside::ReplyId) -> impl Sync { it } };
const _: () = { fn _f(it: farside::ReplyId) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::ReplyId) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::ReplyId) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::ReplyId) -> impl Clone { it } };
const _: () = { fn _f(it: farside::ReplyId) -> impl Copy { it } };
const _: () = { fn _f(it: farside::ReplyId) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::ReplyId) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::ReplyId) -> impl Eq { it } };
const _: () = { fn _f(it: farside::ReplyId) -> impl std::hash::Hash { it } };

// farside::RequestId
const _: () = { fn _f(it: farside::RequestId) { if let farside::RequestId { .. } = it {  } } };
const _: () = { const fn _f(name: &'static str) -> farside::RequestId { <farside::RequestId>::new(name) } };
const _: () = { fn _f(it: farside::RequestId) -> impl Send { it } };
const _: () = { fn _f(it: farside::RequestId) -> impl Sync { it } };
const _: () = { fn _f(it: farside::RequestId) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::RequestId) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::RequestId) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::RequestId) -> impl Clone { it } };
const _: () = { fn _f(it: farside::RequestId) -> impl Copy { it } };
const _: () = { fn _f(it: farside::RequestId) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::RequestId) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::RequestId) -> impl Eq { it } };
const _: () = { fn _f(it: farside::RequestId) -> impl std::hash::Hash { it } };

// farside::Result
const _: () = { fn _f<T, E>(it: farside::Result<T, E>) -> std::result::Result<T, E> { it } };
const _: () = { fn _f<T>(it: farside::Result<T>) -> farside::Result<T, farside::Error> { it } };

// farside::Rpc
const _: () = { fn _f<A, R>(it: farside::Rpc<A, R>) { if let farside::Rpc { .. } = it {  } } };
const _: () = { const fn _f<A, R>(name: &'static str) -> farside::Rpc<A, R> { <farside::Rpc<A, R>>::new(name) } };
const _: () = { fn _f<A, R>(it: farside::Rpc<A, R>) -> impl Send { it } };
const _: () = { fn _f<A, R>(it: farside::Rpc<A, R>) -> impl Sync { it } };
const _: () = { fn _f<A, R>(it: farside::Rpc<A, R>) -> impl Unpin { it } };
const _: () = { fn _f<A, R>(it: farside::Rpc<A, R>) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f<A, R>(it: farside::Rpc<A, R>) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f<A, R>(it: farside::Rpc<A, R>) -> impl Clone { it } };
const _: () = { fn _f<A, R>(it: farside::Rpc<A, R>) -> impl Copy { it } };
const _: () = { fn _f<A, R>(it: farside::Rpc<A, R>) -> impl std::fmt::Debug { it } };

// farside::Segment
const _: () = { fn _f<T>(it: farside::Segment<T>) { if let farside::Segment { .. } = it {  } } };
const _: () = { fn _f<T>(this: &farside::Segment<T>) -> usize where T: farside::Pod { <farside::Segment<T>>::len(this) } };
const _: () = { fn _f<T>(this: &farside::Segment<T>) -> bool where T: farside::Pod { <farside::Segment<T>>::is_empty(this) } };
const _: () = { fn _f<'this, T>(this: &'this farside::Segment<T>, rank: usize) -> farside::Remote<'this, T> where T: farside::Pod { <farside::Segment<T>>::at(this, rank) } };
const _: () = { fn _f<T>(this: &farside::Segment<T>, offset: usize, into: &mut [T]) -> farside::Result<()> where T: farside::Pod { <farside::Segment<T>>::read(this, offset, into) } };
const _: () = { fn _f<T>(this: &farside::Segment<T>, offset: usize, data: &[T]) -> farside::Result<()> where T: farside::Pod { <farside::Segment<T>>::write(this, offset, data) } };
const _: () = { fn _f<T>(this: &farside::Segment<T>) -> *mut T where T: farside::Pod { <farside::Segment<T>>::as_ptr(this) } };
const _: () = { fn _f<T>(this: farside::Segment<T>) -> farside::Op<()> where T: farside::Pod { <farside::Segment<T>>::release(this) } };
const _: () = { fn _f(this: &farside::Segment<u64>, index: usize, at_least: u64) -> farside::Op<u64> { <farside::Segment<u64>>::signalled(this, index, at_least) } };
const _: () = { fn _f<T>(it: farside::Segment<T>) -> impl Send { it } };
const _: () = { fn _f<T>(it: farside::Segment<T>) -> impl Sync { it } };
const _: () = { fn _f<T>(it: farside::Segment<T>) -> impl Unpin { it } };
const _: () = { fn _f<T>(it: farside::Segment<T>) -> impl Clone { it } };
const _: () = { fn _f<T>(it: farside::Segment<T>) -> impl std::fmt::Debug { it } };

// farside::Strided
const _: () = { fn _f(it: farside::Strided) { if let farside::Strided { .. } = it {  } } };
const _: () = { fn _f(offset: usize, len: usize) -> farside::Strided { <farside::Strided>::new(offset, len) } };
const _: () = { fn _f(this: farside::Strided, count: usize, stride: usize) -> farside::Strided { <farside::Strided>::repeat(this, count, stride) } };
const _: () = { fn _f(it: farside::Strided) -> impl Send { it } };
const _: () = { fn _f(it: farside::Strided) -> impl Sync { it } };
const _: () = { fn _f(it: farside::Strided) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::Strided) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::Strided) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::Strided) -> impl Clone { it } };
const _: () = { fn _f(it: farside::Strided) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::Strided) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::Strided) -> impl Eq { it } };

// farside::Team
const _: () = { fn _f(it: farside::Team) { if let farside::Team { .. } = it {  } } };
const _: () = { fn _f(this: &farside::Team) -> usize { <farside::Team>::rank(this) } };
const _: () = { fn _f(this: &farside::Team) -> usize { <farside::Team>::size(this) } };
const _: () = { fn _f<'this>(this: &'this farside::Team) -> &'this [usize] { <farside::Team>::members(this) } };
const _: () = { fn _f(this: &farside::Team, job_rank: usize) -> Option<usize> { <farside::Team>::rank_of(this, job_rank) } };
const _: () = { fn _f(this: &farside::Team, colour: usize, key: usize) -> farside::Op<farside::Team> { <farside::Team>::split(this, colour, key) } };
const _: () = { fn _f(this: &farside::Team, ranks: &[usize]) -> farside::Op<farside::Team> { <farside::Team>::subteam(this, ranks) } };
const _: () = { fn _f(this: &farside::Team) -> farside::Op<()> { <farside::Team>::barrier(this) } };
const _: () = { fn _f(this: &farside::Team, name: u64) -> farside::Op<()> { <farside::Team>::named_barrier(this, name) } };
const _: () = { fn _f<T>(this: &farside::Team, root: usize, data: &[T]) -> farside::Op<Vec<T>> where T: farside::Pod + Send + Sync { <farside::Team>::broadcast::<T>(this, root, data) } };
const _: () = { fn _f<T>(this: &farside::Team, root: usize, data: &[T], reduction: farside::Reduction<T>) -> farside::Op<Option<Vec<T>>> where T: farside::Pod + Send + Sync { <farside::Team>::reduce::<T>(this, root, data, reduction) } };
const _: () = { fn _f<T>(this: &farside::Team, data: &[T], reduction: farside::Reduction<T>) -> farside::Op<Vec<T>> where T: farside::Pod + Send + Sync { <farside::Team>::all_reduce::<T>(this, data, reduction) } };
const _: () = { fn _f<T>(this: &farside::Team, root: usize, data: &[T]) -> farside::Op<Option<Vec<T>>> where T: farside::Pod + Send + Sync { <farside::Team>::gather::<T>(this, root, data) } };
const _: () = { fn _f<T>(this: &farside::Team, data: &[T]) -> farside::Op<Vec<T>> where T: farside::Pod + Send + Sync { <farside::Team>::all_gather::<T>(this, data) } };
const _: () = { fn _f<T>(this: &farside::Team, root: usize, data: &[T]) -> farside::Op<Vec<T>> where T: farside::Pod + Send + Sync { <farside::Team>::scatter::<T>(this, root, data) } };
const _: () = { fn _f<T>(this: &farside::Team, data: &[T]) -> farside::Op<Vec<T>> where T: farside::Pod + Send + Sync { <farside::Team>::all_to_all::<T>(this, data) } };
const _: () = { fn _f(it: farside::Team) -> impl Send { it } };
const _: () = { fn _f(it: farside::Team) -> impl Sync { it } };
const _: () = { fn _f(it: farside::Team) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::Team) -> impl Clone { it } };
const _: () = { fn _f(it: farside::Team) -> impl std::fmt::Debug { it } };

// farside::WaitMode
const _: () = { fn _f(it: farside::WaitMode) { if let farside::WaitMode::Adaptive {  } = it { let _: farside::WaitMode = farside::WaitMode::Adaptive; } } };
const _: () = { fn _f(it: farside::WaitMode) { if let farside::WaitMode::Spin {  } = it { let _: farside::WaitMode = farside::WaitMode::Spin; } } };
const _: () = { fn _f(it: farside::WaitMode) { if let farside::WaitMode::Sleep {  } = it { let _: farside::WaitMode = farside::WaitMode::Sleep; } } };
const _: () = { assert!(farside::WaitMode::Adaptive as isize == 0); };
const _: () = { assert!(farside::WaitMode::Spin as isize == 1); };
const _: () = { assert!(farside::WaitMode::Sleep as isize == 2); };
const _: () = { fn _f(it: farside::WaitMode) -> impl Send { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl Sync { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl Clone { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl Copy { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl Default { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl Eq { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl serde::ser::Serialize { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl std::fmt::Display { it } };
const _: () = { fn _f(it: farside::WaitMode) -> impl std::str::FromStr<Err = farside::Error> { it } };

// farside::launch

// farside::launch::Bind
const _: () = { fn _f(it: farside::launch::Bind) { if let farside::launch::Bind::Rank {  } = it { let _: farside::launch::Bind = farside::launch::Bind::Rank; } } };
const _: () = { fn _f(it: farside::launch::Bind) { if let farside::launch::Bind::Thread {  } = it { let _: farside::launch::Bind = farside::launch::Bind::Thread; } } };
const _: () = { fn _f(it: farside::launch::Bind) { if let farside::launch::Bind::None {  } = it { let _: farside::launch::Bind = farside::launch::Bind::None; } } };
const _: () = { assert!(farside::launch::Bind::Rank as isize == 0); };
const _: () = { assert!(farside::launch::Bind::Thread as isize == 1); };
const _: () = { assert!(farside::launch::Bind::None as isize == 2); };
const _: () = { fn _f(it: farside::launch::Bind) -> impl Send { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl Sync { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl Clone { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl Copy { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl Default { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl Eq { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl std::str::FromStr<Err = farside::Error> { it } };
const _: () = { fn _f(it: farside::launch::Bind) -> impl std::fmt::Display { it } };

// farside::launch::Failure
const _: () = { fn _f(it: farside::launch::Failure) { if let farside::launch::Failure { .. } = it {  } } };
const _: () = { fn _f(this: &farside::launch::Failure) -> usize { <farside::launch::Failure>::rank(this) } };
const _: () = { fn _f<'this>(this: &'this farside::launch::Failure) -> &'this str { <farside::launch::Failure>::host(this) } };
const _: () = { fn _f(it: farside::launch::Failure) -> impl Send { it } };
const _: () = { fn _f(it: farside::launch::Failure) -> impl Sync { it } };
const _: () = { fn _f(it: farside::launch::Failure) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::launch::Failure) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::launch::Failure) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::launch::Failure) -> impl Clone { it } };
const _: () = { fn _f(it: farside::launch::Failure) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::launch::Failure) -> impl std::fmt::Display { it } };

// farside::launch::Hosts
const _: () = { fn _f(it: farside::launch::Hosts) { if let farside::launch::Hosts { .. } = it {  } } };
const _: () = { fn _f(list: &str) -> farside::Result<farside::launch::Hosts> { <farside::launch::Hosts>::parse(list) } };
const _: () = { fn _f(path: impl std::convert::AsRef<std::path::Path>) -> farside::Result<farside::launch::Hosts> { <farside::launch::Hosts>::read(path) } };
const _: () = { fn _f(this: &farside::launch::Hosts) -> usize { <farside::launch::Hosts>::slots(this) } };
const _: () = { fn _f<'this>(this: &'this farside::launch::Hosts) -> impl std::iter::Iterator<Item = &'this str> { <farside::launch::Hosts>::names(this) } };
const _: () = { fn _f(it: farside::launch::Hosts) -> impl Send { it } };
const _: () = { fn _f(it: farside::launch::Hosts) -> impl Sync { it } };
const _: () = { fn _f(it: farside::launch::Hosts) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::launch::Hosts) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::launch::Hosts) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::launch::Hosts) -> impl Clone { it } };
const _: () = { fn _f(it: farside::launch::Hosts) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::launch::Hosts) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::launch::Hosts) -> impl Eq { it } };

// farside::launch::Launch
const _: () = { fn _f(it: farside::launch::Launch) { if let farside::launch::Launch { .. } = it {  } } };
const _: () = { fn _f(program: impl Into<std::ffi::OsString>) -> farside::launch::Launch { <farside::launch::Launch>::new(program) } };
const _: () = { fn _f(path: impl std::convert::AsRef<std::path::Path>) -> farside::Result<farside::launch::Launch> { <farside::launch::Launch>::from_appfile(path) } };
const _: () = { fn _f(this: farside::launch::Launch, args: impl std::iter::IntoIterator<Item = impl Into<std::ffi::OsString>>) -> farside::launch::Launch { <farside::launch::Launch>::args(this, args) } };
const _: () = { fn _f(this: farside::launch::Launch, ranks: usize) -> farside::launch::Launch { <farside::launch::Launch>::ranks(this, ranks) } };
const _: () = { fn _f(this: farside::launch::Launch, hosts: farside::launch::Hosts) -> farside::launch::Launch { <farside::launch::Launch>::hosts(this, hosts) } };
const _: () = { fn _f(this: farside::launch::Launch, template: impl Into<String>) -> farside::launch::Launch { <farside::launch::Launch>::launch_with(this, template) } };
const _: () = { fn _f(this: farside::launch::Launch, name: impl Into<std::ffi::OsString>, value: impl Into<std::ffi::OsString>) -> farside::launch::Launch { <farside::launch::Launch>::env(this, name, value) } };
const _: () = { fn _f(this: farside::launch::Launch, name: impl Into<std::ffi::OsString>) -> farside::launch::Launch { <farside::launch::Launch>::pass_env(this, name) } };
const _: () = { fn _f(this: farside::launch::Launch, bind: farside::launch::Bind) -> farside::launch::Launch { <farside::launch::Launch>::bind(this, bind) } };
const _: () = { fn _f(this: farside::launch::Launch, keep_going: bool) -> farside::launch::Launch { <farside::launch::Launch>::keep_going(this, keep_going) } };
const _: () = { fn _f(this: farside::launch::Launch, tag_output: bool) -> farside::launch::Launch { <farside::launch::Launch>::tag_output(this, tag_output) } };
const _: () = { fn _f(this: &farside::launch::Launch) -> farside::Result<farside::launch::Outcome> { <farside::launch::Launch>::run(this) } };
const _: () = { fn _f(it: farside::launch::Launch) -> impl Send { it } };
const _: () = { fn _f(it: farside::launch::Launch) -> impl Sync { it } };
const _: () = { fn _f(it: farside::launch::Launch) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::launch::Launch) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::launch::Launch) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::launch::Launch) -> impl Clone { it } };
const _: () = { fn _f(it: farside::launch::Launch) -> impl std::fmt::Debug { it } };

// farside::launch::Outcome
const _: () = { fn _f(it: farside::launch::Outcome) { if let farside::launch::Outcome { .. } = it {  } } };
const _: () = { fn _f<'this>(this: &'this farside::launch::Outcome) -> Option<&'this farside::launch::Failure> { <farside::launch::Outcome>::failure(this) } };
const _: () = { fn _f(this: &farside::launch::Outcome) -> bool { <farside::launch::Outcome>::interrupted(this) } };
const _: () = { fn _f(this: &farside::launch::Outcome) -> Vec<Option<i32>> { <farside::launch::Outcome>::codes(this) } };
const _: () = { fn _f(this: &farside::launch::Outcome) -> u8 { <farside::launch::Outcome>::exit_code(this) } };
const _: () = { fn _f(it: farside::launch::Outcome) -> impl Send { it } };
const _: () = { fn _f(it: farside::launch::Outcome) -> impl Sync { it } };
const _: () = { fn _f(it: farside::launch::Outcome) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::launch::Outcome) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::launch::Outcome) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::launch::Outcome) -> impl Clone { it } };
const _: () = { fn _f(it: farside::launch::Outcome) -> impl std::fmt::Debug { it } };

// farside::launch::cores
const _: () = { fn _f() -> Vec<usize> { farside::launch::cores() } };

// farside::launch::is_rank
const _: () = { fn _f() -> bool { farside::launch::is_rank() } };

// farside::launch::machine_cores
const _: () = { fn _f() -> Vec<usize> { farside::launch::machine_cores() } };

// farside::launch::pin_thread
const _: () = { fn _f(cores: &[usize]) -> farside::Result<()> { farside::launch::pin_thread(cores) } };

// farside::launch::serve_if_agent
const _: () = { fn _f() { farside::launch::serve_if_agent() } };

// farside::network

// farside::network::Choice
const _: () = { fn _f(it: farside::network::Choice) { if let farside::network::Choice { provider: _provider, provider_reason: _provider_reason, interfaces: _interfaces, interface_reason: _interface_reason, notices: _notices, .. } = it { let _: *const String = &raw const _provider; let _: *const String = &raw const _provider_reason; let _: *const Vec<farside::network::Interface> = &raw const _interfaces; let _: *const String = &raw const _interface_reason; let _: *const Vec<String> = &raw const _notices; } } };
const _: () = { fn _f(it: farside::network::Choice) -> impl Send { it } };
const _: () = { fn _f(it: farside::network::Choice) -> impl Sync { it } };
const _: () = { fn _f(it: farside::network::Choice) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::network::Choice) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::network::Choice) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::network::Choice) -> impl Clone { it } };
const _: () = { fn _f(it: farside::network::Choice) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::network::Choice) -> impl serde::ser::Serialize { it } };

// farside::network::Host
const _: () = { fn _f(it: farside::network::Host) { if let farside::network::Host { name: _name, ranks: _ranks, survey: _survey, .. } = it { let _: *const String = &raw const _name; let _: *const Vec<usize> = &raw const _ranks; let _: *const farside::network::Survey = &raw const _survey; } } };
const _: () = { fn _f(it: farside::network::Host) -> impl Send { it } };
const _: () = { fn _f(it: farside::network::Host) -> impl Sync { it } };
const _: () = { fn _f(it: farside::network::Host) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::network::Host) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::network::Host) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::network::Host) -> impl Clone { it } };
const _: () = { fn _f(it: farside::network::Host) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::network::Host) -> impl serde::ser::Serialize { it } };

// farside::network::Interface
const _: () = { fn _f(it: farside::network::Interface) { if let farside::network::Interface { name: _name, adapter: _adapter, address: _address, prefix: _prefix, kind: _kind, carrier: _carrier, megabits: _megabits, providers: _providers, .. } = it { let _: *const String = &raw const _name; let _: *const Option<String> = &raw const _adapter; let _: *const Option<std::net::IpAddr> = &raw const _address; let _: *const Option<u32> = &raw const _prefix; let _: *const farside::network::InterfaceKind = &raw const _kind; let _: *const bool = &raw const _carrier; let _: *const Option<u32> = &raw const _megabits; let _: *const Vec<String> = &raw const _providers; } } };
const _: () = { fn _f(it: farside::network::Interface) -> impl Send { it } };
const _: () = { fn _f(it: farside::network::Interface) -> impl Sync { it } };
const _: () = { fn _f(it: farside::network::Interface) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::network::Interface) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::network::Interface) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::network::Interface) -> impl Clone { it } };
const _: () = { fn _f(it: farside::network::Interface) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::network::Interface) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::network::Interface) -> impl Eq { it } };
const _: () = { fn _f(it: farside::network::Interface) -> impl serde::ser::Serialize { it } };
const _: () = { fn _f<'de>(it: farside::network::Interface) -> impl serde::de::Deserialize<'de> { it } };
const _: () = { fn _f(it: farside::network::Interface) -> impl std::fmt::Display { it } };

// farside::network::InterfaceKind
const _: () = { fn _f(it: farside::network::InterfaceKind) { if let farside::network::InterfaceKind::Network {  } = it { let _: farside::network::InterfaceKind = farside::network::InterfaceKind::Network; } } };
const _: () = { fn _f(it: farside::network::InterfaceKind) { if let farside::network::InterfaceKind::Tunnel {  } = it { let _: farside::network::InterfaceKind = farside::network::InterfaceKind::Tunnel; } } };
const _: () = { fn _f(it: farside::network::InterfaceKind) { if let farside::network::InterfaceKind::Container {  } = it { let _: farside::network::InterfaceKind = farside::network::InterfaceKind::Container; } } };
const _: () = { fn _f(it: farside::network::InterfaceKind) { if let farside::network::InterfaceKind::LinkLocal {  } = it { let _: farside::network::InterfaceKind = farside::network::InterfaceKind::LinkLocal; } } };
const _: () = { fn _f(it: farside::network::InterfaceKind) { if let farside::network::InterfaceKind::Loopback {  } = it { let _: farside::network::InterfaceKind = farside::network::InterfaceKind::Loopback; } } };
const _: () = { assert!(farside::network::InterfaceKind::Network as isize == 0); };
const _: () = { assert!(farside::network::InterfaceKind::Tunnel as isize == 1); };
const _: () = { assert!(farside::network::InterfaceKind::Container as isize == 2); };
const _: () = { assert!(farside::network::InterfaceKind::LinkLocal as isize == 3); };
const _: () = { assert!(farside::network::InterfaceKind::Loopback as isize == 4); };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl Send { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl Sync { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl Clone { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl Copy { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl Eq { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl std::cmp::PartialOrd { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl std::cmp::Ord { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl serde::ser::Serialize { it } };
const _: () = { fn _f<'de>(it: farside::network::InterfaceKind) -> impl serde::de::Deserialize<'de> { it } };
const _: () = { fn _f(it: farside::network::InterfaceKind) -> impl std::fmt::Display { it } };

// farside::network::Report
const _: () = { fn _f(it: farside::network::Report) { if let farside::network::Report { hosts: _hosts, choice: _choice, across_hosts: _across_hosts, .. } = it { let _: *const Vec<farside::network::Host> = &raw const _hosts; let _: *const farside::Result<farside::network::Choice> = &raw const _choice; let _: *const Option<farside::Result<farside::network::Choice>> = &raw const _across_hosts; } } };
const _: () = { fn _f(it: farside::network::Report) -> impl Send { it } };
const _: () = { fn _f(it: farside::network::Report) -> impl Sync { it } };
const _: () = { fn _f(it: farside::network::Report) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::network::Report) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::network::Report) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::network::Report) -> impl Clone { it } };
const _: () = { fn _f(it: farside::network::Report) -> impl std::fmt::Debug { it } };

// farside::network::Survey
const _: () = { fn _f(it: farside::network::Survey) { if let farside::network::Survey { libfabric: _libfabric, file: _file, problem: _problem, interfaces: _interfaces, .. } = it { let _: *const Option<String> = &raw const _libfabric; let _: *const Option<String> = &raw const _file; let _: *const Option<String> = &raw const _problem; let _: *const Vec<farside::network::Interface> = &raw const _interfaces; } } };
const _: () = { fn _f<'this>(this: &'this farside::network::Survey) -> Vec<&'this str> { <farside::network::Survey>::providers(this) } };
const _: () = { fn _f(it: farside::network::Survey) -> impl Send { it } };
const _: () = { fn _f(it: farside::network::Survey) -> impl Sync { it } };
const _: () = { fn _f(it: farside::network::Survey) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::network::Survey) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::network::Survey) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::network::Survey) -> impl Clone { it } };
const _: () = { fn _f(it: farside::network::Survey) -> impl std::fmt::Debug { it } };
const _: () = { fn _f(it: farside::network::Survey) -> impl Default { it } };
const _: () = { fn _f(it: farside::network::Survey) -> impl PartialEq { it } };
const _: () = { fn _f(it: farside::network::Survey) -> impl Eq { it } };
const _: () = { fn _f(it: farside::network::Survey) -> impl serde::ser::Serialize { it } };
const _: () = { fn _f<'de>(it: farside::network::Survey) -> impl serde::de::Deserialize<'de> { it } };

// farside::network::inspect
const _: () = { fn _f(provider: Option<&str>, iface: Option<&str>) -> farside::Result<Option<farside::network::Report>> { farside::network::inspect(provider, iface) } };

// farside::testing

// farside::testing::Ranks
const _: () = { fn _f(it: farside::testing::Ranks) { if let farside::testing::Ranks { .. } = it {  } } };
const _: () = { fn _f(count: usize) -> farside::testing::Ranks { <farside::testing::Ranks>::new(count) } };
const _: () = { fn _f(this: farside::testing::Ranks, name: impl Into<std::ffi::OsString>, value: impl Into<std::ffi::OsString>) -> farside::testing::Ranks { <farside::testing::Ranks>::env(this, name, value) } };
const _: () = { fn _f(this: farside::testing::Ranks, deadline: std::time::Duration) -> farside::testing::Ranks { <farside::testing::Ranks>::deadline(this, deadline) } };
const _: () = { fn _f(this: farside::testing::Ranks, keep_going: bool) -> farside::testing::Ranks { <farside::testing::Ranks>::keep_going(this, keep_going) } };
const _: () = { fn _f(this: &farside::testing::Ranks, body: impl FnOnce()) { <farside::testing::Ranks>::run(this, body) } };
const _: () = { fn _f(it: farside::testing::Ranks) -> impl Send { it } };
const _: () = { fn _f(it: farside::testing::Ranks) -> impl Sync { it } };
const _: () = { fn _f(it: farside::testing::Ranks) -> impl Unpin { it } };
const _: () = { fn _f(it: farside::testing::Ranks) -> impl std::panic::UnwindSafe { it } };
const _: () = { fn _f(it: farside::testing::Ranks) -> impl std::panic::RefUnwindSafe { it } };
const _: () = { fn _f(it: farside::testing::Ranks) -> impl Clone { it } };
const _: () = { fn _f(it: farside::testing::Ranks) -> impl std::fmt::Debug { it } };
