"""The docstrings' examples run, and every public name has one."""

import doctest
import pkgutil
from importlib import import_module

import pytest
import torch

import graphrec.nn


@pytest.mark.parametrize("name", [each.name for each in pkgutil.iter_modules(graphrec.nn.__path__)])
def test_the_examples_pass(name):
    assert (
        doctest.testmod(import_module(f"graphrec.nn.{name}"), extraglobs={"torch": torch})[0] == 0
    )


@pytest.mark.parametrize("name", graphrec.nn.__all__)
def test_a_public_name_shows_an_example(name):
    assert doctest.DocTestParser().get_examples(getattr(graphrec.nn, name).__doc__)
