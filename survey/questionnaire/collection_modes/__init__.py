"""How reports travel from the browser to the site: directly, through a relay, or with a trustee.

Code outside this package asks `Survey.collection_mode`, and does not test for a particular mode.
To add one, subclass `base.CollectionMode` and return it from that property. A mode that does not
post to `/s/SLUG/reports` also needs a transport script, and routes like `relay_routes.py`.
"""
