//! The thirteen sections, and the rows of each.

use std::{collections::BTreeSet, fmt, str::FromStr};

/// What a thread does again and again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A Short request, and waiting for its reply.
    Request,
    Put,
    Get,
}

/// What the threads that are not timed do meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Others {
    /// All spin on `poll()`.
    Poll,
    /// All wait until the row is stopped.
    Wait,
    /// The active ones do this flat out; the passive ones poll.
    Contend(Operation),
    /// Active thread 1 sits in a barrier and the rest are idle; the passive ones poll.
    Barrier,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Section {
    pub letter: char,
    pub name: &'static str,
    pub timed: Operation,
    pub others: Others,
}

static SECTIONS: [Section; 13] = {
    use {Operation::*, Others::*};
    const fn section(
        letter: char,
        name: &'static str,
        timed: Operation,
        others: Others,
    ) -> Section {
        Section {
            letter,
            name,
            timed,
            others,
        }
    }
    [
        section('A', "request and reply vs. polling", Request, Poll),
        section('B', "request and reply vs. waiting", Request, Wait),
        section('C', "put vs. polling", Put, Poll),
        section('D', "put vs. waiting", Put, Wait),
        section('E', "get vs. polling", Get, Poll),
        section('F', "get vs. waiting", Get, Wait),
        section('G', "put vs. puts", Put, Contend(Put)),
        section('H', "put vs. gets", Put, Contend(Get)),
        section('I', "get vs. puts", Get, Contend(Put)),
        section('J', "get vs. gets", Get, Contend(Get)),
        section('K', "request and reply vs. a barrier", Request, Barrier),
        section('L', "put vs. a barrier", Put, Barrier),
        section('M', "get vs. a barrier", Get, Barrier),
    ]
};

/// A choice of sections, by letter.
#[derive(Clone, Debug)]
pub struct Sections(BTreeSet<char>);

impl Sections {
    pub fn all() -> Self {
        Self(SECTIONS.iter().map(|section| section.letter).collect())
    }
}

impl FromStr for Sections {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = |typed: char| {
            let letter = typed.to_ascii_uppercase();
            (Self::all().0.take(&letter))
                .ok_or_else(|| format!("there is no section {typed:?}; they are A to M"))
        };
        let mut letters = BTreeSet::new();
        let separates = |c: &char| *c == ',' || c.is_whitespace();
        let mut typed = text.chars().filter(|c| !separates(c)).peekable();
        while let Some(first) = typed.next() {
            let last = match typed.next_if_eq(&'-') {
                Some(dash) => typed.next().unwrap_or(dash),
                None => first,
            };
            let range = known(first)?..=known(last)?;
            if range.is_empty() {
                return Err(format!("the range {first}-{last} runs backwards"));
            }
            letters.extend(range);
        }
        if letters.is_empty() {
            return Err("no section is given; they are A to M".into());
        }
        Ok(Self(letters))
    }
}

impl fmt::Display for Sections {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_iter(&self.0))
    }
}

/// One row to measure.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    /// Its place in the run, from 0.
    pub number: usize,
    pub section: &'static Section,
    pub active: usize,
    pub passive: usize,
}

/// Every row of the chosen sections: i × 1, then 1 × i, then i × i.
pub fn trials(sections: &Sections, threads: usize) -> Vec<Trial> {
    let sweeps: [fn(usize) -> (usize, usize); 3] = [|i| (i, 1), |i| (1, i), |i| (i, i)];
    let mut trials = Vec::new();
    for section in SECTIONS.iter().filter(|s| sections.0.contains(&s.letter)) {
        for (active, passive) in sweeps.iter().flat_map(|sweep| (1..=threads).map(sweep)) {
            trials.push(Trial {
                number: trials.len(),
                section,
                active,
                passive,
            });
        }
    }
    trials
}
