"""Pictures of a compilation, as HTML and SVG. Nothing here knows of widgets or of IPython.

A view is a function that returns `Markup`. They all share:

    markup.render("name.html", **values)   a template of templates/, with users' text escaped
    markup.page(body, "name", ...)         the root element `.snb`, with styles/theme.css, the named
                                           sheets of styles/, and the rules for linked hovering
    scene.Scene                            a compilation, with its palette and its lattices
    markup.Palette(names).of("A")          the class of a tensor's colour
    markup.kind_class("parallel")          the class of a loop kind's colour
    links                                  the classes that make things light up together
    numerals                               spells numbers, times and array elements
    canvas.Canvas                          collects shapes into a figure
    graphs.diagram_figure                  has Graphviz lay a `Diagram` out, and draws it
    figure.Figure                          an SVG drawing: inline, as a file, or as a plain <img>

Every rule of a sheet starts with `.snb`, and no view uses ids, so outputs cannot disturb each
other. Colours are the variables of styles/theme.css, which follow the notebook's theme. A colour
class sets `--hue` and the paler `--tint`, and the classes `snb-hue` and `snb-chip` paint with them.

Hovering over an element of class `links.source(key)` lights every source and every
`links.follower(key)` of that key. A lit element gets a background, and the variable `--lit`, so an
SVG shape takes part with `fill: var(--lit, var(--snb-paper))`. With
`visibility: var(--if-lit, hidden)`, it shows only while it is lit. Keys come from `links.tensor`,
`links.access`, `links.point` and `links.loop`, or from `links.key` for anything else.
"""
