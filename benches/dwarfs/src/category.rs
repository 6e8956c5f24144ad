//! The problems that there are.

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use farside::Builder;
use serde::{Deserialize, Serialize};

use crate::{
    factor::{RHO_KERNEL, Rho, SIEVE_KERNEL, Sieve},
    gpu::Library,
    matrix::Product,
    othello::{self, MoveSearch},
    problem::Problem,
    session::Session,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Category {
    /// A matrix product, shared by weight
    Matrix,
    /// A matrix product, taken on demand
    #[value(alias = "matrix-online")]
    MatrixOnline,
    /// A number's prime factors, by the quadratic sieve
    #[value(alias = "quadratic-sieve")]
    QuadraticSieve,
    /// A number's prime factors, by Pollard's rho
    #[value(alias = "factorization-montecarlo")]
    FactorizationMontecarlo,
    /// An Othello move, by random playouts
    #[value(alias = "montecarlo-tree-search")]
    MontecarloTreeSearch,
}

impl Category {
    /// Every rank has every handler, so that ranks which differ can start and say so.
    pub fn listen(builder: Builder) -> Builder {
        let all = [
            Product::<false>::listen,
            Sieve::listen,
            Rho::listen,
            MoveSearch::listen,
        ];
        all.into_iter()
            .fold(builder, |builder, listen| listen(builder))
    }

    pub fn execute(self, session: &Session) -> Result<()> {
        match self {
            Self::Matrix => session.execute::<Product<false>>(Library::Cublas),
            Self::MatrixOnline => session.execute::<Product<true>>(Library::Cublas),
            Self::QuadraticSieve => session.execute::<Sieve>(Library::Nvrtc(&SIEVE_KERNEL)),
            Self::FactorizationMontecarlo => session.execute::<Rho>(Library::Nvrtc(&RHO_KERNEL)),
            Self::MontecarloTreeSearch => {
                session.execute::<MoveSearch>(Library::Nvrtc(&othello::KERNEL))
            }
        }
    }

    /// Whether a rating is of any use to it.
    pub fn is_shared_by_weight(self) -> bool {
        !matches!(self, Self::MatrixOnline | Self::FactorizationMontecarlo)
    }

    /// The flags that size its generated problem.
    pub fn sizes(self) -> &'static [&'static str] {
        match self {
            Self::Matrix | Self::MatrixOnline => {
                &["left_rows", "common_rows_columns", "right_columns", "seed"]
            }
            Self::QuadraticSieve | Self::FactorizationMontecarlo => {
                &["left_digits", "right_digits", "seed"]
            }
            Self::MontecarloTreeSearch => &["montecarlo_trials", "seed"],
        }
    }
}

impl fmt::Display for Category {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().expect("no category is hidden");
        formatter.write_str(value.get_name())
    }
}
