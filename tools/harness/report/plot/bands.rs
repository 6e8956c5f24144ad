//! Plots with a named horizontal band for each thing compared: violins and bars.

use anyhow::Result;
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use super::{Area, Plot, Quantity, Tip, WIDTH, axis::Axis, colour, font, styled, svg};
use crate::{report::text::figure, stats::quantile};

/// A band is its name, and under that its shape.
const NAME_HEIGHT: i32 = 44;
const SHAPE_HEIGHT: i32 = 48;
const AXIS_HEIGHT: u32 = 90;
const LINE_HEIGHT: i32 = 34;
/// As many characters as fit across the plot on a phone. The tooltip has the whole name.
const LONGEST_LINE: usize = 56;

pub struct Band {
    pub name: String,
    pub values: Vec<f64>,
}

/// Where one band's shape goes.
struct BandPosition<'a, 'b> {
    area: &'a Area<'b>,
    across: &'a dyn Fn(f64) -> i32,
    top: i32,
}

/// The distribution of each band's values, in the colour given with it.
pub fn violins(title: &str, x: Quantity, mut bands: Vec<(usize, Band)>) -> Result<Option<Plot>> {
    bands.retain(|(_, band)| !band.values.is_empty());
    for (_, band) in &mut bands {
        band.values.sort_unstable_by(f64::total_cmp);
    }
    let (looks, bands): (Vec<_>, Vec<_>) = bands.into_iter().unzip();
    let values = bands.iter().flat_map(|band| band.values.iter().copied());
    let axis = Axis::fit(x.scale, values);
    banded(title, x, &axis, &bands, |index, place| {
        violin(place, &bands[index].values, colour(looks[index]), x.unit)
    })
}

fn violin(place: &BandPosition, sorted: &[f64], colour: RGBColor, unit: &str) -> Result<String> {
    let middle = place.top + SHAPE_HEIGHT / 2;
    let five = [0.0, 0.25, 0.5, 0.75, 1.0].map(|at| quantile(sorted, at).unwrap_or_default());
    let [least, lower, median, upper, most] = five.map(place.across);

    let places: Vec<_> = sorted.iter().map(|&value| (place.across)(value)).collect();
    let outline = density(&places, upper - lower);
    let edge = |sign: f64| {
        let reach = sign * f64::from(SHAPE_HEIGHT / 2 - 2);
        (outline.iter()).map(move |&(x, share)| (x, middle + (share * reach).round() as i32))
    };
    let shape: Vec<_> = edge(-1.0).chain(edge(1.0).rev()).collect();
    let area = place.area;
    area.draw(&Polygon::new(shape, colour.mix(0.4)))?;
    area.draw(&PathElement::new(
        [(least, middle), (most, middle)],
        colour.stroke_width(2),
    ))?;
    area.draw(&Rectangle::new(
        [(lower, middle - 6), (upper, middle + 6)],
        colour.filled(),
    ))?;
    area.draw(&Circle::new((median, middle), 7, colour.filled()))?;
    area.draw(&Circle::new((median, middle), 4, WHITE.filled()))?;

    let [least, lower, median, upper, most] = five.map(figure);
    Ok(format!(
        "Median: {median} {unit}\nMiddle half: {lower} to {upper} {unit}\n\
         All: {least} to {most} {unit}"
    ))
}

/// A kernel estimate of how dense the sorted places are, from the first to the last; 1 at the peak.
fn density(places: &[i32], quartile_span: i32) -> Vec<(i32, f64)> {
    let (Some(&first), Some(&last)) = (places.first(), places.last()) else {
        return Vec::new();
    };
    // Silverman's rule, but never so narrow that rounding to whole units shows.
    let width = (0.67 * f64::from(quartile_span) * (places.len() as f64).powf(-0.2)).max(3.0);
    let piles: Vec<_> = places.chunk_by(|a, b| a == b).collect();
    let at = |x: i32| -> f64 {
        let weight = |pile: &[i32]| (-0.5 * (f64::from(pile[0] - x) / width).powi(2)).exp();
        piles
            .iter()
            .map(|pile| weight(pile) * pile.len() as f64)
            .sum()
    };
    let steps = (first..last).step_by(3).chain([last]);
    let heights: Vec<_> = steps.map(|x| (x, at(x))).collect();
    let peak = heights
        .iter()
        .map(|&(_, height)| height)
        .fold(0.0, f64::max);
    heights
        .into_iter()
        .map(|(x, height)| (x, height / peak))
        .collect()
}

/// Each band's values as bars, one for each of `parts`: end to end if `stacked`, else side by side.
pub fn bars(
    title: &str,
    x: Quantity,
    parts: &[(&str, usize)],
    stacked: bool,
    bands: &[Band],
) -> Result<Option<Plot>> {
    let ends = bands.iter().map(|band| match stacked {
        true => band.values.iter().sum(),
        false => band.values.iter().copied().fold(0.0, f64::max),
    });
    let axis = Axis::fit(x.scale, ends.chain([0.0]));
    let thickness = (SHAPE_HEIGHT - 8) / if stacked { 1 } else { parts.len() as i32 };
    let mut plot = banded(title, x, &axis, bands, |index, place| {
        let (mut from, mut top, mut lines) = (0.0, place.top + 2, Vec::new());
        for (&value, &(name, look)) in bands[index].values.iter().zip(parts) {
            let [left, right] = [from, from + value].map(place.across);
            let corners = [(left, top), (right, top + thickness)];
            place
                .area
                .draw(&Rectangle::new(corners, colour(look).filled()))?;
            lines.push(format!("{name}: {} {}", figure(value), x.unit));
            match stacked {
                true => from += value,
                false => top += thickness,
            }
        }
        Ok(lines.join("\n"))
    })?;
    if let Some(plot) = &mut plot {
        for &(name, look) in parts {
            let block = Rectangle::new([(0, 0), (64, 24)], colour(look).filled());
            let swatch = svg((64, 24), |area| Ok(area.draw(&block)?))?;
            plot.legend.push((swatch, name.to_owned()));
        }
    }
    Ok(plot)
}

/// Draws the axis and the names. `shape` draws the rest of a band, and gives its tooltip.
fn banded(
    title: &str,
    x: Quantity,
    axis: &Axis,
    bands: &[Band],
    shape: impl Fn(usize, &BandPosition) -> Result<String>,
) -> Result<Option<Plot>> {
    if bands.is_empty() {
        return Ok(None);
    }
    let names = Vec::from_iter(bands.iter().map(|band| name_lines(&band.name)));
    let name_height = NAME_HEIGHT + LINE_HEIGHT * i32::from(names.iter().any(|it| it.len() > 1));
    let pitch = name_height + SHAPE_HEIGHT;
    let mut tips = Vec::new();
    let height = bands.len() as u32 * pitch as u32 + AXIS_HEIGHT + 8;
    let chart = svg((WIDTH, height), |area| {
        let mut chart = ChartBuilder::on(area)
            .margin_left(20)
            .margin_right(40)
            .x_label_area_size(AXIS_HEIGHT)
            .build_cartesian_2d(axis.clone(), 0.0..1.0)?;
        styled(&mut chart.configure_mesh())
            .disable_y_mesh()
            .x_desc(axis.title(&x.title()))
            .x_label_formatter(&|&value| axis.tick_label(value))
            .draw()?;
        let across = &|value| chart.backend_coord(&(value, 0.0)).0;
        let style = font().pos(Pos::new(HPos::Left, VPos::Center));
        for (index, band) in bands.iter().enumerate() {
            let top = index as i32 * pitch + name_height;
            for (line, above) in names[index].iter().rev().zip(0..) {
                area.draw_text(
                    line,
                    &style,
                    (across(0.0) + 6, top - 16 - above * LINE_HEIGHT),
                )?;
            }
            let text = format!(
                "{}\n{}",
                band.name,
                shape(index, &BandPosition { area, across, top })?
            );
            tips.push(Tip(
                (0, top - name_height),
                (WIDTH as i32, top + SHAPE_HEIGHT),
                text,
            ));
        }
        Ok(())
    })?;
    Ok(Some(Plot {
        title: title.to_owned(),
        svg: chart,
        tips,
        legend: Vec::new(),
    }))
}

/// At most two lines. Names tend to differ at either end, so what does not fit goes from the middle.
fn name_lines(name: &str) -> Vec<String> {
    let characters = Vec::from_iter(name.chars());
    if characters.len() <= LONGEST_LINE {
        return vec![name.to_owned()];
    }
    let space = characters[..LONGEST_LINE].iter().rposition(|&it| it == ' ');
    let (first, rest) = characters.split_at(
        space
            .filter(|&at| at > LONGEST_LINE / 2)
            .unwrap_or(LONGEST_LINE),
    );
    let excess = rest.len().saturating_sub(LONGEST_LINE);
    let gap = if excess > 0 { "…" } else { "" };
    let second = String::from_iter(&rest[excess..]);
    vec![
        String::from_iter(first),
        format!("{gap}{}", second.trim_start()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_violin_shows_both_modes_in_proportion() {
        let places = [[100; 30].as_slice(), &[400; 10]].concat();
        let outline = density(&places, 0);
        let at = |x| outline.iter().find(|point| point.0 == x).unwrap().1;
        assert_eq!(at(100), 1.0);
        assert!(at(250) < 1e-9);
        assert!((at(400) - 1.0 / 3.0).abs() < 1e-9);
    }
}
