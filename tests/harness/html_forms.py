"""Parse the forms of an HTML page, and submit them as a browser would."""

from html.parser import HTMLParser

from werkzeug.datastructures import MultiDict


class HtmlFormParser(HTMLParser):
    """Collects the action and the default field values of each form in `forms`."""

    def __init__(self, text):
        super().__init__()
        self.forms = []
        self.open_control = None
        self.in_inert_element = False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        attribute_values = dict(attributes)
        if tag in ("template", "noscript"):
            self.in_inert_element = True
        elif tag == "form":
            self.forms.append((attribute_values.get("action"), MultiDict()))
        elif self.forms and not self.in_inert_element:
            self.record_control(tag, attribute_values, self.forms[-1][1])

    def record_control(self, tag, attributes, fields):
        name, input_type = attributes.get("name"), attributes.get("type")
        if tag in ("textarea", "select"):
            self.open_control = (tag, name) if name else None
        elif tag == "option" and self.open_control:
            if "selected" in attributes or self.open_control[1] not in fields:
                fields[self.open_control[1]] = attributes.get("value", "")
        elif tag == "input" and name and input_type != "file":
            is_checkable = input_type in ("checkbox", "radio")
            if not is_checkable or "checked" in attributes:
                fields.add(name, attributes.get("value") or ("on" if is_checkable else ""))

    def handle_data(self, text):
        if self.open_control and self.open_control[0] == "textarea":
            self.forms[-1][1][self.open_control[1]] = text.removeprefix("\r").removeprefix("\n")

    def handle_endtag(self, tag):
        self.in_inert_element = self.in_inert_element and tag not in ("template", "noscript")
        if tag in ("textarea", "select"):
            self.open_control = None


class HtmlPage:
    """A loaded page, whose forms keep the values that they were rendered with."""

    def __init__(self, client, path, response=None):
        self.client = client
        self.path = path
        self.response = response or client.get(path)
        self.text = self.response.text

    def find_form(self, form_marker="version"):
        """Return the action and fields of the first form that matches `form_marker`.

        The marker is a field's name, a field's value, or a suffix of the action.
        """
        return next(
            (action or self.path, fields.copy())
            for action, fields in HtmlFormParser(self.text).forms
            if form_marker in fields
            or form_marker in fields.values()
            or (action or "").endswith(form_marker)
        )

    def submit(self, changes=None, form_marker="version"):
        """Submit a form with `changes`, and return the resulting page.

        This page is unchanged, so it can be submitted again, as after the Back button.
        """
        action, fields = self.find_form(form_marker)
        for name, value in (changes or {}).items():
            fields.setlist(name, value if isinstance(value, list) else [value])
        response = self.client.post(action, data=fields, follow_redirects=True)
        return HtmlPage(self.client, response.request.full_path, response)
