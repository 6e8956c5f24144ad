//! The table of types, from which both the header and the functions are made.

/// Sets of types, a bit each. Those named `OLD` are for deprecated routines.
pub type TypeSet = u32;

pub const RMA: TypeSet = 1;
pub const STANDARD_AMO: TypeSet = 1 << 1;
pub const FLOAT_AMO: TypeSet = 1 << 2;
pub const BITWISE_AMO: TypeSet = 1 << 3;
pub const SHORTS: TypeSet = 1 << 4;
pub const OLD_WAIT: TypeSet = 1 << 5;
pub const BITWISE_REDUCE: TypeSet = 1 << 6;
pub const COMPLEX: TypeSet = 1 << 7;
pub const OLD_BITWISE_REDUCE: TypeSet = 1 << 8;
pub const OLD_ORDERED_REDUCE: TypeSet = 1 << 9;
/// Untyped elements of 8 to 128 bits, of 32 and 64 bits, and of one byte.
pub const SIZED: TypeSet = 1 << 10;
pub const OLD_SIZED: TypeSet = 1 << 11;
pub const MEM: TypeSet = 1 << 12;

pub const EXTENDED_AMO: TypeSet = STANDARD_AMO | FLOAT_AMO;

#[derive(Clone, Copy)]
pub struct Type {
    /// As it stands in the names of routines.
    pub name: &'static str,
    pub c: &'static str,
    /// What `c` is a typedef of on 64-bit Linux. A generic selection can list each only once.
    pub underlying: &'static str,
    pub rust: &'static str,
    pub sets: TypeSet,
}

const fn basic(name: &'static str, c: &'static str, rust: &'static str, sets: TypeSet) -> Type {
    Type {
        name,
        c,
        underlying: c,
        rust,
        sets,
    }
}

const fn alias(name: &'static str, c: &'static str, of: Type, sets: TypeSet) -> Type {
    Type {
        name,
        c,
        sets: RMA | sets,
        ..of
    }
}

const OLD_REDUCE: TypeSet = OLD_BITWISE_REDUCE | OLD_ORDERED_REDUCE;
const SIGNED: TypeSet = RMA | STANDARD_AMO | OLD_WAIT | OLD_REDUCE;
const WORD: TypeSet = STANDARD_AMO | BITWISE_AMO | BITWISE_REDUCE;
const UNSIGNED: TypeSet = RMA | WORD | OLD_REDUCE;
const FLOAT: TypeSet = RMA | FLOAT_AMO | OLD_ORDERED_REDUCE;

const SCHAR: Type = basic("schar", "signed char", "i8", RMA);
const SHORT: Type = basic(
    "short",
    "short",
    "i16",
    RMA | SHORTS | OLD_WAIT | OLD_REDUCE,
);
const INT: Type = basic("int", "int", "i32", SIGNED);
const LONG: Type = basic("long", "long", "i64", SIGNED);
const UCHAR: Type = basic(
    "uchar",
    "unsigned char",
    "u8",
    RMA | BITWISE_REDUCE | OLD_BITWISE_REDUCE,
);
const USHORT: Type = basic(
    "ushort",
    "unsigned short",
    "u16",
    RMA | SHORTS | BITWISE_REDUCE | OLD_REDUCE,
);
const UINT: Type = basic("uint", "unsigned int", "u32", UNSIGNED);
const ULONG: Type = basic("ulong", "unsigned long", "u64", UNSIGNED);

pub const LONG_DOUBLE: Type = basic(
    "longdouble",
    "long double",
    "LongDouble",
    RMA | OLD_ORDERED_REDUCE,
);

pub const TYPES: &[Type] = &[
    basic("float", "float", "f32", FLOAT),
    basic("double", "double", "f64", FLOAT),
    LONG_DOUBLE,
    basic("char", "char", "c_char", RMA),
    SCHAR,
    SHORT,
    INT,
    LONG,
    basic("longlong", "long long", "i64", SIGNED),
    UCHAR,
    USHORT,
    UINT,
    ULONG,
    basic("ulonglong", "unsigned long long", "u64", UNSIGNED),
    alias("int8", "int8_t", SCHAR, BITWISE_REDUCE),
    alias("int16", "int16_t", SHORT, BITWISE_REDUCE),
    alias("int32", "int32_t", INT, WORD),
    alias("int64", "int64_t", LONG, WORD),
    alias("uint8", "uint8_t", UCHAR, BITWISE_REDUCE),
    alias("uint16", "uint16_t", USHORT, BITWISE_REDUCE),
    alias("uint32", "uint32_t", UINT, WORD),
    alias("uint64", "uint64_t", ULONG, WORD),
    alias("size", "size_t", ULONG, STANDARD_AMO | BITWISE_REDUCE),
    alias("ptrdiff", "ptrdiff_t", LONG, STANDARD_AMO),
    basic("complexf", "float _Complex", "Complex<f32>", COMPLEX),
    basic("complexd", "double _Complex", "Complex<f64>", COMPLEX),
    basic("8", "void", "u8", SIZED),
    basic("16", "void", "[u8; 2]", SIZED),
    basic("32", "void", "[u8; 4]", SIZED | OLD_SIZED),
    basic("64", "void", "[u8; 8]", SIZED | OLD_SIZED),
    basic("128", "void", "[u8; 16]", SIZED),
    basic("mem", "void", "u8", MEM),
];
