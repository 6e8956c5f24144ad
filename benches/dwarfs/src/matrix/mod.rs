//! The matrix product in f32. All three matrices live on rank 0: workers get the operands of a
//! tile, and put the result.

mod file;
mod memory;
mod operands;
mod panel;
mod sgemm;
mod tiling;
pub mod tool;

use std::{
    collections::{HashMap, hash_map::Entry},
    time::Instant,
};

use anyhow::{Context, Result};
use farside::{Op, Segment, Strided};
use serde_json::{Value, json};

use self::{
    file::Matrix,
    operands::Operands,
    panel::Panel,
    tiling::{Tile, Tiling},
};
use crate::{
    exchange::broadcast,
    executor::{Executor, WorkerThread},
    flags::ProblemSizes,
    gpu::{Buffer, Gpu},
    input::InputFile,
    problem::Problem,
    queue::{Policy, WorkQueue},
};

/// Enough for the kernel's full speed, and keeps the rating of a deep product short.
const SAMPLE_DEPTH: usize = 1024;

pub struct Product<const ON_DEMAND: bool> {
    /// On rank 0, for the check.
    operands: Option<Operands>,
    tiling: Tiling,
    queue: WorkQueue,
    /// The rows of the left matrix for each row of tiles, then the columns of the right for each column.
    panels: Vec<Panel>,
    product: Segment<f32>,
}

impl<const ON_DEMAND: bool> Problem for Product<ON_DEMAND> {
    const UNIT: &'static str = "flops";
    type Input = Operands;
    /// It lies in rank 0's part of the product's segment.
    type Answer = ();

    fn read(file: &InputFile) -> Result<Operands> {
        let operands = Operands::read(file)?;
        memory::require(operands.shape().map(|side| side as u64))?;
        Ok(operands)
    }

    fn generate(sizes: &ProblemSizes) -> Result<Operands> {
        let shape = [
            sizes.left_rows,
            sizes.common_rows_columns,
            sizes.right_columns,
        ];
        memory::require(shape)?;
        Operands::random(
            shape,
            &mut fastrand::Rng::with_seed(sizes.seed.unwrap_or(1)),
        )
    }

    fn set_up(executor: &Executor, operands: Option<Operands>) -> Result<Self> {
        let job = executor.job();
        let shape = operands.as_ref().map(Operands::shape);
        let shape @ [rows, depth, columns] = broadcast(job, shape)?;
        let left = job.alloc(rows * depth).wait()?;
        let right = job.alloc(depth * columns).wait()?;
        if let Some(operands) = &operands {
            left.write(0, &operands.left.values)?;
            right.write(0, &operands.right.values)?;
        }
        let tiling = Tiling::new(shape, executor.workers().len(), executor.threads());
        let of_left = (0..tiling.tiles_down()).map(|down| {
            let rows = tiling.rows_of(down);
            Panel::new(&left, Strided::new(rows.start * depth, rows.len() * depth))
        });
        let of_right = (0..tiling.tiles_across()).map(|across| {
            let part = tiling.columns_of(across);
            Panel::new(
                &right,
                Strided::new(part.start, part.len()).repeat(depth, columns),
            )
        });
        let policy = if ON_DEMAND {
            Policy::OnDemand
        } else {
            Policy::ByWeight
        };
        Ok(Self {
            panels: of_left.chain(of_right).collect(),
            product: job.alloc(rows * columns).wait()?,
            queue: WorkQueue::new(executor, policy, tiling.count())?,
            operands,
            tiling,
        })
    }

    fn sample(&self, thread: &mut WorkerThread, until: Instant) -> Result<()> {
        let [rows, depth, columns] = self.tiling.shape_of(self.tiling.tile(0));
        let shape @ [_, depth, _] = [rows, depth.min(SAMPLE_DEPTH), columns];
        let (left, right) = (vec![1.5; rows * depth], vec![0.5; depth * columns]);
        let mut multiplier = Multiplier::new(thread.gpu());
        loop {
            // In a solve, a GPU uploads about one panel for each tile.
            multiplier.uploaded.remove(&1);
            thread.compute(|| {
                multiplier
                    .multiply([(0, &left), (1, &right)], shape)
                    .map(drop)
            })?;
            thread.add_work(flops(shape));
            if Instant::now() >= until {
                return Ok(());
            }
        }
    }

    fn reset(&mut self, executor: &Executor) -> Result<()> {
        self.panels.iter_mut().try_for_each(Panel::forget)?;
        if executor.job().rank() == 0 {
            // So that a tile which never arrives fails the check.
            let blank = vec![f32::NAN; self.tiling.columns];
            (0..self.tiling.rows)
                .try_for_each(|row| self.product.write(row * blank.len(), &blank))?;
        }
        self.queue.reset(executor)
    }

    fn solve(&self, executor: &Executor) -> Result<Option<()>> {
        executor.run(|thread| self.work(executor, thread))?;
        executor.job().barrier().wait()?;
        Ok((executor.job().rank() == 0).then_some(()))
    }

    fn check(&self, (): &()) -> Result<()> {
        self.operands()?.check(&self.result()?)
    }

    fn output(&self, (): &()) -> Result<Vec<u8>> {
        self.operands()?.form.write([&self.result()?])
    }

    fn describe(&self, (): &()) -> Value {
        let Tiling {
            rows,
            depth,
            columns,
            ..
        } = self.tiling;
        json!({"rows": rows, "common": depth, "columns": columns})
    }
}

impl<const ON_DEMAND: bool> Product<ON_DEMAND> {
    fn operands(&self) -> Result<&Operands> {
        self.operands
            .as_ref()
            .context("only rank 0 has the operands")
    }

    fn result(&self) -> Result<Matrix> {
        let Tiling { rows, columns, .. } = self.tiling;
        let mut values = vec![0.0; rows * columns];
        self.product.read(0, &mut values)?;
        Ok(Matrix {
            rows,
            columns,
            values,
        })
    }

    fn panels_of(&self, tile: Tile) -> [usize; 2] {
        [tile.down, self.tiling.tiles_down() + tile.across]
    }

    /// While one tile is computed, the last is on its way home and the next one's operands arrive.
    fn work(&self, executor: &Executor, thread: &mut WorkerThread) -> Result<()> {
        let mut consumer = self.queue.consumer(executor, 1);
        let mut multiplier = Multiplier::new(thread.gpu());
        let mut delivery: Option<Op<()>> = None;
        while let Some(numbers) = consumer.take(thread)? {
            let tile = self.tiling.tile(numbers.start);
            let ([left, right], shape) = (self.panels_of(tile), self.tiling.shape_of(tile));
            let panels = thread.communicate(|| -> Result<_> {
                let upcoming = consumer
                    .upcoming()
                    .map(|next| self.panels_of(self.tiling.tile(next)));
                for panel in [left, right]
                    .into_iter()
                    .chain(upcoming.into_iter().flatten())
                {
                    self.panels[panel].prefetch();
                }
                executor.job().flush();
                Ok([
                    (left, self.panels[left].wait()?),
                    (right, self.panels[right].wait()?),
                ])
            })?;
            let values = thread.compute(|| multiplier.multiply(panels, shape))?;
            thread.add_work(flops(shape));
            thread.communicate(|| {
                let put = self.product.at(0).put_strided(self.place_of(tile), values);
                delivery.replace(put).map_or(Ok(()), Op::wait)
            })?;
        }
        Ok(thread.communicate(|| delivery.map_or(Ok(()), Op::wait))?)
    }

    fn place_of(&self, tile: Tile) -> Strided {
        let (rows, columns) = (
            self.tiling.rows_of(tile.down),
            self.tiling.columns_of(tile.across),
        );
        let stride = self.tiling.columns;
        Strided::new(rows.start * stride + columns.start, columns.len()).repeat(rows.len(), stride)
    }
}

fn flops(shape: [usize; 3]) -> f64 {
    2.0 * shape.iter().map(|&side| side as f64).product::<f64>()
}

/// Multiplies panels on a core or a GPU.
struct Multiplier<'a> {
    gpu: Option<&'a Gpu>,
    /// The panels that the GPU already has, by number.
    uploaded: HashMap<usize, Buffer>,
    product: Vec<f32>,
}

impl<'a> Multiplier<'a> {
    fn new(gpu: Option<&'a Gpu>) -> Self {
        Self {
            gpu,
            uploaded: HashMap::new(),
            product: Vec::new(),
        }
    }

    fn multiply(&mut self, panels: [(usize, &[f32]); 2], shape: [usize; 3]) -> Result<&[f32]> {
        let Some(gpu) = self.gpu else {
            self.product.resize(shape[0] * shape[2], 0.0);
            sgemm::multiply(panels[0].1, panels[1].1, &mut self.product, shape);
            return Ok(&self.product);
        };
        for (number, values) in panels {
            if let Entry::Vacant(place) = self.uploaded.entry(number) {
                place.insert(gpu.upload(values)?);
            }
        }
        let [left, right] = panels.map(|(number, _)| &self.uploaded[&number]);
        self.product = gpu.download(&gpu.multiply(left, right, shape)?)?;
        Ok(&self.product)
    }
}
