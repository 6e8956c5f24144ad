//! Every routine: its prototype in C, and the Rust expression that carries it out.
//!
//! In a prototype `T` is a type of the routine's set, and `#` that type's name. In the expression `T` is
//! its counterpart in Rust.

use crate::types::*;

/// A routine, or one for each type of a set.
pub struct Family {
    pub prototype: String,
    pub body: String,
    /// 0 for a single routine.
    pub types: TypeSet,
    /// It has a second form, which takes a context first. The first form passes the default one.
    pub has_context: bool,
    /// The names that select one of them by type, in C11 and C++. The first is its own without `#_`.
    pub generic_names: Vec<String>,
}

#[derive(Default)]
struct Table(Vec<Family>);

impl Table {
    fn add(
        &mut self,
        types: TypeSet,
        prototype: impl Into<String>,
        body: impl Into<String>,
    ) -> &mut Family {
        let prototype: String = prototype.into();
        let body: String = body.into();
        let typed_name = prototype.split([' ', '(']).find(|it| it.contains("_#_"));
        let generic_names = Vec::from_iter(typed_name.map(|it| it.replace("#_", "")));
        let has_context = body.contains("(ctx,") && !prototype.contains("shmem_ctx_t");
        self.0.push(Family {
            prototype,
            body,
            types,
            has_context,
            generic_names,
        });
        self.0.last_mut().expect("one was added")
    }

    fn single(&mut self, routines: &[(&str, &str)]) {
        for &(prototype, body) in routines {
            self.add(0, prototype, body);
        }
    }
}

pub fn families() -> Vec<Family> {
    let mut table = Table::default();
    for section in [
        setup,
        heap,
        teams,
        transfers,
        atomics,
        collectives,
        reductions,
        waits,
    ] {
        section(&mut table);
    }
    table.0
}

#[rustfmt::skip]
fn setup(table: &mut Table) {
    table.single(&[
        ("void shmem_init(void)", "lifecycle::init()"),
        ("int shmem_init_thread(int requested, int *provided)", "lifecycle::init_thread(requested, provided)"),
        ("void shmem_query_thread(int *provided)", "lifecycle::query_thread(provided)"),
        ("void shmem_finalize(void)", "lifecycle::finalize()"),
        ("FARSIDE_SHMEM_NORETURN shmem_global_exit(int status)", "exit::global_exit(status)"),
        ("int shmem_my_pe(void)", "query::my_pe()"),
        ("int shmem_n_pes(void)", "query::n_pes()"),
        ("int shmem_pe_accessible(int pe)", "query::pe_accessible(pe)"),
        ("int shmem_addr_accessible(const void *addr, int pe)", "query::addr_accessible(addr, pe)"),
        ("void *shmem_ptr(const void *dest, int pe)", "query::team_ptr(WORLD, dest, pe)"),
        ("void *shmem_team_ptr(shmem_team_t team, const void *dest, int pe)", "query::team_ptr(team, dest, pe)"),
        ("void shmem_info_get_version(int *major, int *minor)", "query::version(major, minor)"),
        ("void shmem_info_get_name(char *name)", "query::name(name)"),
        ("void start_pes(int npes)", "lifecycle::init()"),
        ("int _my_pe(void)", "query::my_pe()"),
        ("int _num_pes(void)", "query::n_pes()"),
        // Caches are coherent on every machine that Farside runs on.
        ("void shmem_clear_cache_inv(void)", ""),
        ("void shmem_set_cache_inv(void)", ""),
        ("void shmem_udcflush(void)", ""),
        ("void shmem_clear_cache_line_inv(void *dest)", ""),
        ("void shmem_set_cache_line_inv(void *dest)", ""),
        ("void shmem_udcflush_line(void *dest)", ""),
    ]);
}

#[rustfmt::skip]
fn heap(table: &mut Table) {
    table.single(&[
        ("void *shmem_malloc(size_t size)", "heap::malloc(size)"),
        ("void *shmem_malloc_with_hints(size_t size, long hints)", "heap::malloc(size)"),
        ("void *shmem_calloc(size_t count, size_t size)", "heap::calloc(count, size)"),
        ("void *shmem_align(size_t alignment, size_t size)", "heap::align(alignment, size)"),
        ("void *shmem_realloc(void *ptr, size_t size)", "heap::realloc(ptr, size)"),
        ("void shmem_free(void *ptr)", "heap::free(ptr)"),
        ("void *shmalloc(size_t size)", "heap::malloc(size)"),
        ("void *shmemalign(size_t alignment, size_t size)", "heap::align(alignment, size)"),
        ("void *shrealloc(void *ptr, size_t size)", "heap::realloc(ptr, size)"),
        ("void shfree(void *ptr)", "heap::free(ptr)"),
    ]);
}

#[rustfmt::skip]
fn teams(table: &mut Table) {
    table.single(&[
        ("int shmem_team_my_pe(shmem_team_t team)", "teams::my_pe(team)"),
        ("int shmem_team_n_pes(shmem_team_t team)", "teams::n_pes(team)"),
        ("int shmem_team_get_config(shmem_team_t team, long config_mask, shmem_team_config_t *config)", "teams::get_config(team, config_mask, config)"),
        ("int shmem_team_translate_pe(shmem_team_t src_team, int src_pe, shmem_team_t dest_team)", "teams::translate_pe(src_team, src_pe, dest_team)"),
        ("int shmem_team_split_strided(shmem_team_t parent_team, int start, int stride, int size, const shmem_team_config_t *config, long config_mask, shmem_team_t *new_team)",
            "teams::split_strided(parent_team, [start, stride, size], (config, config_mask, new_team))"),
        ("int shmem_team_split_2d(shmem_team_t parent_team, int xrange, const shmem_team_config_t *xaxis_config, long xaxis_mask, shmem_team_t *xaxis_team, const shmem_team_config_t *yaxis_config, long yaxis_mask, shmem_team_t *yaxis_team)",
            "teams::split_2d(parent_team, xrange, (xaxis_config, xaxis_mask, xaxis_team), (yaxis_config, yaxis_mask, yaxis_team))"),
        ("void shmem_team_destroy(shmem_team_t team)", "teams::destroy(team)"),
        ("int shmem_ctx_create(long options, shmem_ctx_t *ctx)", "contexts::create(WORLD, ctx)"),
        ("int shmem_team_create_ctx(shmem_team_t team, long options, shmem_ctx_t *ctx)", "contexts::create(team, ctx)"),
        ("void shmem_ctx_destroy(shmem_ctx_t ctx)", "contexts::destroy(ctx)"),
        ("int shmem_ctx_get_team(shmem_ctx_t ctx, shmem_team_t *team)", "contexts::get_team(ctx, team)"),
        ("void shmem_fence(void)", "contexts::fence(DEFAULT)"),
        ("void shmem_ctx_fence(shmem_ctx_t ctx)", "contexts::fence(ctx)"),
        ("void shmem_quiet(void)", "contexts::quiet(DEFAULT)"),
        ("void shmem_ctx_quiet(shmem_ctx_t ctx)", "contexts::quiet(ctx)"),
    ]);
}

#[rustfmt::skip]
fn transfers(table: &mut Table) {
    const SIGNAL: &str = "uint64_t *sig_addr, uint64_t signal, int sig_op";
    for (types, name) in [(RMA, "#_VERB"), (SIZED | MEM, "VERB#")] {
        let [put, get] = ["put", "get"].map(|verb| name.replace("VERB", verb));
        let data = "T *dest, const T *source, size_t nelems";
        for (name, function) in [(&put, "put"), (&get, "get")] {
            for suffix in ["", "_nbi"] {
                table.add(types, format!("void shmem_{name}{suffix}({data}, int pe)"), format!("rma::{function}{suffix}(ctx, Run::of(dest, source, nelems), pe)"));
            }
        }
        for suffix in ["", "_nbi"] {
            table.add(types, format!("void shmem_{put}_signal{suffix}({data}, {SIGNAL}, int pe)"), "rma::put_signal(ctx, Run::of(dest, source, nelems), (sig_addr, signal, sig_op), pe)");
        }
        for verb in ["iput", "iget"] {
            table.add(types & !MEM, format!("void shmem_{}(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe)", name.replace("VERB", verb)),
                format!("rma::{verb}(ctx, Run::of(dest, source, nelems), [dst, sst], pe)"));
        }
    }
    table.add(RMA, "void shmem_#_p(T *dest, T value, int pe)", "rma::p(ctx, dest, value, pe)");
    table.add(RMA, "T shmem_#_g(const T *source, int pe)", "rma::g(ctx, source, pe)");
}

#[rustfmt::skip]
fn atomics(table: &mut Table) {
    const VALUE: &str = "T *dest, T value";
    // The name, the deprecated one, the types, the parameters before `pe`, and the operation.
    let fetching = [
        ("fetch", "fetch", EXTENDED_AMO, "const T *dest", "Load"),
        ("swap", "swap", EXTENDED_AMO, VALUE, "Swap(value)"),
        ("compare_swap", "cswap", STANDARD_AMO, "T *dest, T cond, T value", "CompareAndSwap { expected: cond, new: value }"),
        ("fetch_inc", "finc", STANDARD_AMO, "T *dest", "Add(1)"),
        ("fetch_add", "fadd", STANDARD_AMO, VALUE, "Add(value)"),
        ("fetch_and", "", BITWISE_AMO, VALUE, "And(value)"),
        ("fetch_or", "", BITWISE_AMO, VALUE, "Or(value)"),
        ("fetch_xor", "", BITWISE_AMO, VALUE, "Xor(value)"),
    ];
    let updating = [
        ("set", "set", EXTENDED_AMO, VALUE, "Swap(value)"),
        ("inc", "inc", STANDARD_AMO, "T *dest", "Add(1)"),
        ("add", "add", STANDARD_AMO, VALUE, "Add(value)"),
        ("and", "", BITWISE_AMO, VALUE, "And(value)"),
        ("or", "", BITWISE_AMO, VALUE, "Or(value)"),
        ("xor", "", BITWISE_AMO, VALUE, "Xor(value)"),
    ];
    for (result, function, operations) in [("T", "fetch", &fetching[..]), ("void", "update", &updating[..])] {
        for &(name, old_name, types, parameters, operation) in operations {
            let arguments = format!("dest, AtomicOp::{operation}, pe");
            let current = table.add(types, format!("{result} shmem_#_atomic_{name}({parameters}, int pe)"), format!("atomics::{function}::<T>(ctx, {arguments})"));
            if !old_name.is_empty() {
                current.generic_names.push(format!("shmem_{old_name}"));
                table.add(types, format!("{result} shmem_#_{old_name}({parameters}, int pe)"), format!("atomics::{function}::<T>(DEFAULT, {arguments})")).generic_names.clear();
            }
            if function == "fetch" {
                table.add(types, format!("void shmem_#_atomic_{name}_nbi(T *fetch, {parameters}, int pe)"), format!("atomics::fetch_nbi::<T>(ctx, fetch, {arguments})"));
            }
        }
    }
    table.single(&[
        ("long shmem_swap(long *dest, long value, int pe)", "atomics::fetch(DEFAULT, dest, AtomicOp::Swap(value), pe)"),
        ("void shmem_set_lock(long *lock)", "locks::set(lock)"),
        ("int shmem_test_lock(long *lock)", "locks::test(lock)"),
        ("void shmem_clear_lock(long *lock)", "locks::clear(lock)"),
    ]);
}

const ACTIVE_SET: &str = "int PE_start, int logPE_stride, int PE_size";
const SET: &str = "&teams::of_active_set([PE_start, logPE_stride, PE_size])";
const TEAM: &str = "teams::of_handle(team)";

#[rustfmt::skip]
fn collectives(table: &mut Table) {
    table.single(&[
        ("void shmem_barrier_all(void)", "collectives::barrier(teams::of_handle(WORLD))"),
        ("void shmem_sync_all(void)", "collectives::sync(teams::of_handle(WORLD))"),
        ("int shmem_team_sync(shmem_team_t team)", &format!("collectives::sync({TEAM}); 0")),
        (&format!("void shmem_barrier({ACTIVE_SET}, long *pSync)"), &format!("collectives::barrier({SET})")),
        (&format!("void shmem_sync({ACTIVE_SET}, long *pSync)"), &format!("collectives::sync({SET})")),
    ]);
    // The name, the parameters after `source`, and the last arguments on a team and on an active set.
    let moves = [
        ("broadcast", "size_t nelems, int PE_root", ["PE_root, true", "PE_root, false"]),
        ("collect", "size_t nelems", ["", ""]),
        ("fcollect", "size_t nelems", ["", ""]),
        ("alltoall", "size_t nelems", ["", ""]),
        ("alltoalls", "ptrdiff_t dst, ptrdiff_t sst, size_t nelems", ["[dst, sst]", "[dst, sst]"]),
    ];
    for (name, rest, [on_team, on_set]) in moves {
        let (data, run) = (format!("T *dest, const T *source, {rest}"), "Run::of(dest, source, nelems)");
        for (types, typed) in [(RMA, format!("#_{name}")), (MEM, format!("{name}#"))] {
            table.add(types, format!("int shmem_{typed}(shmem_team_t team, {data})"), format!("collectives::{name}({TEAM}, {run}, {on_team}); 0"));
        }
        table.add(OLD_SIZED, format!("void shmem_{name}#({data}, {ACTIVE_SET}, long *pSync)"), format!("collectives::{name}({SET}, {run}, {on_set})"));
    }
}

#[rustfmt::skip]
fn reductions(table: &mut Table) {
    let kinds = [
        (["and", "or", "xor"].as_slice(), "<T as Bitwise>", BITWISE_REDUCE, OLD_BITWISE_REDUCE),
        (&["max", "min"], "<T as Ordered>", RMA, OLD_ORDERED_REDUCE),
        (&["sum", "prod"], "<T as Arithmetic>", RMA | COMPLEX, OLD_ORDERED_REDUCE | COMPLEX),
    ];
    for (names, maker, on_team, on_set) in kinds {
        for name in names {
            let reduction = format!("{maker}::{name}_reduction()");
            table.add(on_team, format!("int shmem_#_{name}_reduce(shmem_team_t team, T *dest, const T *source, size_t nreduce)"),
                format!("collectives::reduce({TEAM}, dest, source, nreduce, {reduction}); 0"));
            table.add(on_set, format!("void shmem_#_{name}_to_all(T *dest, const T *source, int nreduce, {ACTIVE_SET}, T *pWrk, long *pSync)"),
                format!("collectives::reduce({SET}, dest, source, collectives::count(nreduce), {reduction})")).generic_names.clear();
        }
    }
}

#[rustfmt::skip]
fn waits(table: &mut Table) {
    let one = "Comparison::one(ivar, cmp, cmp_value)";
    table.add(STANDARD_AMO | SHORTS, "void shmem_#_wait_until(T *ivar, int cmp, T cmp_value)", format!("{one}.wait_until_all()"));
    table.add(STANDARD_AMO | SHORTS, "int shmem_#_test(T *ivar, int cmp, T cmp_value)", format!("{one}.test_all()"));
    let changed = "Comparison::one(ivar, waits::NE, cmp_value).wait_until_all()";
    table.add(OLD_WAIT, "void shmem_#_wait(T *ivar, T cmp_value)", changed).generic_names.clear();
    let forms = [
        ("wait_until_all", "void", ""), ("wait_until_any", "size_t", ""), ("wait_until_some", "size_t", "indices"),
        ("test_all", "int", ""), ("test_any", "size_t", ""), ("test_some", "size_t", "indices"),
    ];
    for (name, result, indices) in forms {
        let output = if indices.is_empty() { "" } else { "size_t *indices, " };
        for (suffix, last, operand) in [("", "T cmp_value", "Operand::One(cmp_value)"), ("_vector", "const T *cmp_values", "Operand::each(cmp_values, nelems)")] {
            table.add(STANDARD_AMO | SHORTS, format!("{result} shmem_#_{name}{suffix}(T *ivars, size_t nelems, {output}const int *status, int cmp, {last})"),
                format!("Comparison::new((ivars, nelems), status, cmp, {operand}).{name}({indices})"));
        }
    }
    table.single(&[
        ("void shmem_wait_until(long *ivar, int cmp, long cmp_value)", &format!("{one}.wait_until_all()")),
        ("void shmem_wait(long *ivar, long cmp_value)", changed),
        ("uint64_t shmem_signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value)", "Comparison::one(sig_addr, cmp, cmp_value).wait_for_value()"),
        ("uint64_t shmem_signal_fetch(const uint64_t *sig_addr)", "atomics::fetch(DEFAULT, sig_addr, AtomicOp::Load, query::my_pe())"),
    ]);
}
