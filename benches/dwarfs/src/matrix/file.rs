//! Matrices, and Dwarf Mine's binary and text forms of them.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};

use crate::input::{InputFile, quoted};

/// 8 GiB of them, and all that cuBLAS can index.
const MAX_ELEMENTS: u64 = i32::MAX as u64;
const HEADER_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Binary,
    Text,
}

impl Form {
    /// Every binary header has zero bytes, and no text does.
    pub fn of(file: &InputFile) -> Self {
        match file
            .bytes()
            .iter()
            .take(HEADER_BYTES)
            .any(|&byte| byte == 0)
        {
            true => Self::Binary,
            false => Self::Text,
        }
    }

    /// All the matrices in a file, of which there is at least one.
    pub fn read(self, file: &InputFile) -> Result<Vec<Matrix>> {
        let matrices = match self {
            Self::Binary => read_binary(file.bytes())?,
            Self::Text => read_text(file)?,
        };
        ensure!(!matrices.is_empty(), "the file is empty");
        Ok(matrices)
    }

    pub fn write<'a>(self, matrices: impl IntoIterator<Item = &'a Matrix>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for matrix in matrices {
            match self {
                Self::Binary => matrix.write_binary(&mut bytes),
                Self::Text => matrix.write_text(&mut bytes)?,
            }
        }
        Ok(bytes)
    }
}

/// Row-major, and never empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub values: Vec<f32>,
}

/// How many elements a matrix of this shape has, if it is allowed.
pub fn elements(rows: u64, columns: u64) -> Result<usize> {
    match rows.saturating_mul(columns) {
        0 => bail!("a {rows} × {columns} matrix has no elements"),
        count @ ..=MAX_ELEMENTS => Ok(count as usize),
        _ => bail!("a {rows} × {columns} matrix is over the limit of {MAX_ELEMENTS} elements"),
    }
}

impl Matrix {
    /// Uniform in [-100, 100).
    pub fn random(rows: u64, columns: u64, random: &mut fastrand::Rng) -> Result<Self> {
        let values = (0..elements(rows, columns)?).map(|_| (random.f32() - 0.5) * 200.0);
        Ok(Self {
            rows: rows as usize,
            columns: columns as usize,
            values: values.collect(),
        })
    }

    pub fn each_row(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks(self.columns)
    }

    pub fn shape(&self) -> String {
        format!("{} × {}", self.rows, self.columns)
    }

    fn write_binary(&self, bytes: &mut Vec<u8>) {
        bytes.extend((self.rows as u64).to_le_bytes());
        bytes.extend((self.columns as u64).to_le_bytes());
        bytes.extend(self.values.iter().flat_map(|value| value.to_le_bytes()));
    }

    fn write_text(&self, bytes: &mut Vec<u8>) -> Result<()> {
        writeln!(bytes, "{} {}", self.rows, self.columns)?;
        for row in self.each_row() {
            let row: Vec<String> = row.iter().map(f32::to_string).collect();
            writeln!(bytes, "{}", row.join(" "))?;
        }
        Ok(())
    }
}

fn read_binary(mut bytes: &[u8]) -> Result<Vec<Matrix>> {
    let mut matrices = Vec::new();
    while !bytes.is_empty() {
        let number = matrices.len() + 1;
        matrices.push(take_binary(&mut bytes).with_context(|| format!("matrix {number}"))?);
    }
    Ok(matrices)
}

fn take_binary(bytes: &mut &[u8]) -> Result<Matrix> {
    let Some((header, rest)) = bytes.split_first_chunk::<HEADER_BYTES>() else {
        let left = bytes.len();
        bail!("the file is truncated: it has {left} of the header's {HEADER_BYTES} bytes");
    };
    let [rows, columns] = bytemuck::cast::<_, [[u8; 8]; 2]>(*header).map(u64::from_le_bytes);
    let held = rest.len() / size_of::<f32>();
    ensure!(
        rows.saturating_mul(columns) <= held as u64,
        "the header claims {rows} × {columns} values, but the file holds only {held} more; \
         it is truncated, or not a binary matrix"
    );
    let (values, rest) = rest.split_at(elements(rows, columns)? * size_of::<f32>());
    *bytes = rest;
    let values = values.as_chunks().0.iter().copied().map(f32::from_le_bytes);
    Ok(Matrix {
        rows: rows as usize,
        columns: columns as usize,
        values: values.collect(),
    })
}

/// A comma separates only on a line that has no other separator: in `1,5;2,5` it is a decimal mark.
fn fields(line: &str) -> Vec<&str> {
    let has_bare_comma = line.split(',').skip(1).any(|after| !after.starts_with(' '));
    let has_spaces = line
        .split(',')
        .any(|part| part.trim().contains([' ', '\t']));
    let separator = match line.contains(';') {
        true => ';',
        false if line.contains(',') && !(has_bare_comma && has_spaces) => ',',
        false => return line.split_whitespace().collect(),
    };
    // A spreadsheet pads short rows, such as the header, with empty cells.
    let cells = line.split(separator);
    let mut cells: Vec<&str> = cells.map(|cell| cell.trim().trim_matches('"')).collect();
    while cells.last() == Some(&"") {
        cells.pop();
    }
    cells
}

fn read_text(file: &InputFile) -> Result<Vec<Matrix>> {
    let lines = file.lines()?.map(|(number, line)| (number, fields(line)));
    let mut lines = lines.filter(|(_, fields)| !fields.is_empty());
    let mut matrices = Vec::new();
    while let Some((start, header)) = lines.next() {
        let (rows, columns) = read_header(&header).with_context(|| format!("line {start}"))?;
        let mut values = Vec::new();
        for row in 0..rows {
            let (number, fields) = lines.next().with_context(|| {
                format!("line {start} claims {rows} rows, but the file holds only {row}")
            })?;
            ensure!(
                fields.len() == columns,
                "line {number} has {} values, but line {start} claims {columns} columns",
                fields.len()
            );
            for field in fields {
                values.push(read_value(field).with_context(|| format!("line {number}"))?);
            }
        }
        matrices.push(Matrix {
            rows,
            columns,
            values,
        });
    }
    Ok(matrices)
}

fn read_header(fields: &[&str]) -> Result<(usize, usize)> {
    // Programs that write every cell alike write 2 as 2.0 or 2e+00.
    let whole = |field: &&str| {
        let number: f64 = field.parse().ok()?;
        (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
    };
    let numbers: Option<Vec<u64>> = fields.iter().map(whole).collect();
    let Some(&[rows, columns]) = numbers.as_deref() else {
        let found = quoted(&fields.join(" "));
        bail!("a matrix starts with its numbers of rows and columns, not {found}");
    };
    elements(rows, columns)?;
    Ok((rows as usize, columns as usize))
}

fn read_value(field: &str) -> Result<f32> {
    match field.parse::<f32>() {
        Ok(value) if value.is_finite() => Ok(value),
        Ok(_) => bail!("{} is not a finite f32", quoted(field)),
        Err(_) => bail!("{} is not a number like -1.5 or 2e3", quoted(field)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: impl Into<Vec<u8>>) -> Result<Vec<Matrix>, String> {
        let file = InputFile::new(bytes);
        Form::of(&file)
            .read(&file)
            .map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn both_forms_keep_every_bit() {
        let random = &mut fastrand::Rng::with_seed(1);
        let pair = [(3, 5), (5, 1)].map(|(r, c)| Matrix::random(r, c, random).unwrap());
        for form in [Form::Binary, Form::Text] {
            assert_eq!(read(form.write(&pair).unwrap()).unwrap(), pair);
        }
    }

    #[test]
    fn text_reads_as_people_and_spreadsheets_save_it() {
        for text in [
            "2 3\n1 -2.5 3\n4 5 600",
            "\u{feff}# A\r\n2  3\r\n\r\n 1\t-2.5\t3 \r\n+4 5. 6E2 # last\r\n",
            "2,3,\n1,-2.5,3\n,,\n4, 5, 600\n",
            "\"2.0\",\"3E+00\",\"\"\n\"1\",\"-2.5\",\"3\"\n4,5,600\n",
            "2;3;\r1;-2.5;3\r4;5;600\r",
        ] {
            let matrices = read(text).unwrap();
            assert_eq!(
                matrices[0].values,
                [1.0, -2.5, 3.0, 4.0, 5.0, 600.0],
                "{text}"
            );
        }
    }

    #[test]
    fn bad_text_is_refused_with_its_line() {
        for (text, cause) in [
            ("", "empty"),
            (
                "2 2\n1 2\n",
                "line 1 claims 2 rows, but the file holds only 1",
            ),
            ("1 2\n\n1 2 3\n", "line 3 has 3 values"),
            ("1 2\n1,5 2,5\n", "line 2: \"1,5\" is not a number"),
            ("1 3\n1,,3\n", "line 2: \"\" is not a number"),
            ("1 1\n1e39\n", "not a finite f32"),
            ("1 1\n1\n2\n", "line 3: a matrix starts with"),
            ("1.5 2\n1 2\n", "line 1: a matrix starts with"),
            ("0 4\n", "no elements"),
            ("99999 99999\n", "over the limit"),
        ] {
            let reason = read(text).unwrap_err();
            assert!(reason.contains(cause), "{text:?}: {reason}");
        }
    }

    #[test]
    fn a_binary_file_cut_anywhere_is_refused() {
        let matrix = Matrix::random(2, 3, &mut fastrand::Rng::with_seed(1)).unwrap();
        let whole = Form::Binary.write([&matrix]).unwrap();
        for length in 2..whole.len() {
            assert!(read(&whole[..length]).unwrap_err().contains("truncated"));
        }
        let boast = [1u64 << 32, 1 << 32].map(u64::to_le_bytes).concat();
        assert!(
            read(boast)
                .unwrap_err()
                .contains("claims 4294967296 × 4294967296")
        );
    }
}
