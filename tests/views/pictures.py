"""Builds the views that need data, and reads text back from them."""

import html
import re

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.samples.inputs import sample_inputs
from sparsenb.views.scene import Scene


def staged(source, inputs=None, **options):
    """The scene, the compiler and the inputs, which are samples unless given."""
    kernel = snb.kernel(source, **options)
    inputs = sample_inputs(kernel.program) if inputs is None else stored_inputs(inputs)
    return Scene(kernel.explain(**inputs)), kernel.compiler, inputs


def words(markup):
    spaced = re.sub(r"</(div|td|th|p|text)>", " ", str(markup))
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())
