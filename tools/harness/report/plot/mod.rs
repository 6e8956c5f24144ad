//! Plots, drawn as SVG by `plotters`.

mod axis;
mod bands;
mod lines;

use anyhow::Result;
use maud::{Markup, PreEscaped, Render, html};
use plotters::{chart::MeshStyle, coord::Shift, prelude::*};
use serde::Serialize;

pub(super) use axis::Scale;
pub(super) use bands::{Band, bars, violins};
pub(super) use lines::{Series, Stroke, lines};

/// Plots are drawn at twice the size shown, because `plotters` rounds every point to a whole unit.
const WIDTH: u32 = 1040;
const FONT_SIZE: u32 = 29;

/// Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(153, 153, 153),
];
const INK: RGBColor = RGBColor(70, 78, 90);
const GRID: RGBColor = RGBColor(228, 231, 236);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Point = (i32, i32);

fn colour(look: usize) -> RGBColor {
    COLOURS[look % COLOURS.len()]
}

/// A heat map's colour, from dark at 0 to bright at 1. It is ordered by lightness alone too.
pub(super) fn shade(goodness: f64) -> [u8; 3] {
    let RGBColor(red, green, blue) = ViridisRGB::get_color(goodness.clamp(0.0, 1.0));
    [red, green, blue]
}

fn font() -> TextStyle<'static> {
    ("sans-serif", FONT_SIZE).into_font().color(&INK)
}

fn styled<'m, 'a, 'b, X, Y, B>(
    mesh: &'m mut MeshStyle<'a, 'b, X, Y, B>,
) -> &'m mut MeshStyle<'a, 'b, X, Y, B>
where
    X: Ranged,
    Y: Ranged,
    B: DrawingBackend,
{
    mesh.label_style(font())
        .axis_desc_style(font())
        .axis_style(INK.stroke_width(1))
        .set_all_tick_mark_size(8)
        .bold_line_style(GRID.stroke_width(2))
        .light_line_style(TRANSPARENT)
}

fn svg(size: (u32, u32), draw: impl FnOnce(&Area<'_>) -> Result<()>) -> Result<Markup> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        draw(&area)?;
        area.present()?;
    }
    Ok(PreEscaped(svg))
}

/// What an axis measures.
#[derive(Clone, Copy)]
pub(super) struct Quantity<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    pub scale: Scale,
    /// Values that its axis holds whatever is plotted, so that several plots can share it.
    span: Option<[f64; 2]>,
}

impl<'a> Quantity<'a> {
    pub const SIZE: Self = Self::new("Message size", "bytes", Scale::Size);
    pub const PERCENTILE: Self = Self::new("Percentile", "", Scale::Tail);
    pub const BANDWIDTH: Self = Self::amount("Bandwidth", "MB/s");

    pub const fn new(name: &'a str, unit: &'a str, scale: Scale) -> Self {
        Self {
            name,
            unit,
            scale,
            span: None,
        }
    }

    pub const fn amount(name: &'a str, unit: &'a str) -> Self {
        Self::new(name, unit, Scale::Amount)
    }

    pub fn spanning(self, values: impl Iterator<Item = f64>) -> Self {
        let ends = values.map(|it| [it, it]);
        let span = ends.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
        Self { span, ..self }
    }

    pub fn title(self) -> String {
        match self.unit {
            "" => self.name.to_owned(),
            unit => format!("{} ({unit})", self.name),
        }
    }
}

/// What the tooltip says when the pointer is near the rectangle between two corners.
#[derive(Serialize)]
struct Tip(Point, Point, String);

/// A titled plot with its legend.
pub(super) struct Plot {
    title: String,
    svg: Markup,
    tips: Vec<Tip>,
    legend: Vec<(Markup, String)>,
}

impl Render for Plot {
    fn render(&self) -> Markup {
        html! {
            figure.chart data-tips=[serde_json::to_string(&self.tips).ok()] {
                figcaption { (self.title) }
                div.plot role="img" aria-label=(self.title) { (self.svg) }
                ul.legend {
                    @for (swatch, name) in &self.legend { li { (swatch) span { (name) } } }
                }
            }
        }
    }
}

/// Shows one of the plots at a time, with a menu of their titles.
pub(super) fn chooser(plots: &[Plot]) -> Markup {
    html! {
        @if let [only] = plots {
            (only)
        } @else if !plots.is_empty() {
            div.chooser {
                select aria-label="Plot" autocomplete="off" { @for plot in plots { option { (plot.title) } } }
                @for (place, plot) in plots.iter().enumerate() { div hidden[place > 0] { (plot) } }
            }
        }
    }
}
