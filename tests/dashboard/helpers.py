"""Reads pages as a person would, and fills in their forms as a browser would."""

import json
import re
from html import unescape
from html.parser import HTMLParser

HTMX = {"HX-Request": "true"}
HOME = "/clusters/test/"


def text(response):
    visible = re.sub(r"<(title|div id=\"term-)[^>]*>.*?</(title|div)>", "", response.text)
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", visible)).split())


def tree_rows(response):
    """The text of each row of a table of queues, by queue."""
    rows = re.findall(r'<tr id="queue-([^"]*)".*?>(.*?)</tr>', response.text, re.DOTALL)
    return {name: " ".join(re.sub(r"<[^>]*>", " ", row).split()) for name, row in rows}


def figure(response):
    return json.loads(unescape(re.search(r"data-figure='([^']*)'", response.text)[1]))


def form_data(response):
    """What a browser would post from the untouched form."""
    data = {}

    class Inputs(HTMLParser):
        def handle_starttag(self, tag, attributes):
            found = dict(attributes)
            if tag == "input" and (found["type"] != "checkbox" or "checked" in found):
                data[found["name"]] = found.get("value", "on" if found["type"] == "checkbox" else "")

    Inputs().feed(response.text)
    return data


def submit(client, path, typed=None):
    """Opens a form in the dialog, types into it and sends it."""
    shown = client.get(HOME + path, headers=HTMX)
    return client.post(HOME + path, form_data(shown) | (typed or {}), headers=HTMX)
