//! Line charts.

use anyhow::Result;
use plotters::{element::DashedPathElement, prelude::*};

use super::{Area, Plot, Point, Quantity, Tip, WIDTH, axis::Axis, colour, styled, svg};

const HEIGHT: u32 = 600;

/// With more points than this, markers would hide the line.
const MOST_MARKERS: usize = 33;
/// With more points than this, a bold line would become a blot.
const MOST_BOLD_POINTS: usize = 256;

#[derive(Clone, Copy)]
pub enum Stroke {
    Solid,
    Dashed,
    Dotted,
}

impl Stroke {
    pub fn nth(nth: usize) -> Self {
        [Self::Solid, Self::Dashed, Self::Dotted][nth % 3]
    }
}

pub struct Series {
    pub name: String,
    /// Picks both colour and marker, so that colour is never the only cue.
    pub look: usize,
    pub stroke: Stroke,
    pub points: Vec<(f64, f64)>,
    /// The confidence interval of each point, or empty.
    pub intervals: Vec<Option<[f64; 2]>>,
}

/// A chart of the series that have points; `None` if none has.
pub fn lines(title: &str, x: Quantity, y: Quantity, series: &[Series]) -> Result<Option<Plot>> {
    let series: Vec<_> = series.iter().filter(|s| !s.points.is_empty()).collect();
    if series.is_empty() {
        return Ok(None);
    }
    let points = || series.iter().flat_map(|series| &series.points);
    let x_axis = Axis::fit(x.scale, points().map(|point| point.0));
    let y_axis = Axis::fit(
        y.scale,
        points()
            .map(|point| point.1)
            .chain(y.span.into_iter().flatten()),
    );

    let mut tips = Vec::new();
    let chart = svg((WIDTH, HEIGHT), |area| {
        let mut chart = ChartBuilder::on(area)
            .margin_top(20)
            .margin_right(56)
            .x_label_area_size(90)
            .y_label_area_size(150)
            .build_cartesian_2d(x_axis.clone(), y_axis.clone())?;
        styled(&mut chart.configure_mesh())
            .x_desc(x_axis.title(&x.title()))
            .y_desc(y_axis.title(&y.title()))
            .x_label_formatter(&|&value| x_axis.tick_label(value))
            .y_label_formatter(&|&value| y_axis.tick_label(value))
            .draw()?;
        // The first series matters most, so it goes on top.
        for series in series.iter().rev() {
            let mut path = Vec::new();
            for (index, &(across, up)) in series.points.iter().enumerate() {
                let at = chart.backend_coord(&(across, up));
                let (name, place, value) = (&series.name, x_axis.label(across), y_axis.label(up));
                let mut text = format!("{name}\n{}: {place}\n{value} {}", x.name, y.unit);
                if let Some(&Some(interval)) = series.intervals.get(index) {
                    let ends = interval.map(|end| chart.backend_coord(&(across, end)));
                    area.draw(&PathElement::new(ends, colour(series.look).stroke_width(3)))?;
                    text += &format!(" ({})", interval.map(|end| y_axis.label(end)).join(" to "));
                }
                path.push(at);
                tips.push(Tip(at, at, text));
            }
            let markers = if path.len() > MOST_MARKERS {
                0
            } else {
                path.len()
            };
            draw(area, series, &path, &path[..markers])?;
        }
        Ok(())
    })?;
    let entry = |series: &&Series| {
        let swatch = svg((64, 24), |area| {
            draw(area, series, &[(0, 12), (64, 12)], &[(32, 12)])
        })?;
        Ok((swatch, series.name.clone()))
    };
    Ok(Some(Plot {
        title: title.to_owned(),
        svg: chart,
        tips,
        legend: series.iter().map(entry).collect::<Result<_>>()?,
    }))
}

fn draw(area: &Area<'_>, series: &Series, path: &[Point], markers: &[Point]) -> Result<()> {
    let colour = colour(series.look);
    let dashes = |on, off| DashedPathElement::new(path.to_vec(), on, off, colour.stroke_width(3));
    match series.stroke {
        Stroke::Solid if path.len() > MOST_BOLD_POINTS => {
            area.draw(&PathElement::new(path, colour.stroke_width(2)))?
        }
        Stroke::Solid => area.draw(&PathElement::new(path, colour.stroke_width(4)))?,
        Stroke::Dashed => area.draw(&dashes(14, 8))?,
        Stroke::Dotted => area.draw(&dashes(4, 7))?,
    }
    let size = if matches!(series.stroke, Stroke::Solid) {
        7
    } else {
        5
    };
    let (fill, half) = (colour.filled(), size - 1);
    for &(x, y) in markers {
        match series.look % 3 {
            0 => area.draw(&Circle::new((x, y), size, fill))?,
            1 => area.draw(&Rectangle::new(
                [(x - half, y - half), (x + half, y + half)],
                fill,
            ))?,
            _ => area.draw(&TriangleMarker::new((x, y), size + 2, fill))?,
        }
    }
    Ok(())
}
