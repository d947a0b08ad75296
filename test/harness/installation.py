"""What the tests of installing and upgrading share."""

import re

import pytest

from harness.manual import TOP

VERSION = re.findall(r"default_version = '(.*)'", (TOP / "split_exec.control").read_text())[0]

# The extension's objects, with their definitions, comments and privileges. pg_upgrade stores no
# privileges where they equal the default.
MEMBERS = """
SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
    pg_get_viewdef(c.oid), c.relacl, coalesce(p.proacl, acldefault('f', p.proowner)),
    CASE WHEN p.prokind = 'f' THEN pg_get_functiondef(p.oid) END
FROM pg_depend
LEFT JOIN pg_class c ON classid = c.tableoid AND objid = c.oid
LEFT JOIN pg_proc p ON classid = p.tableoid AND objid = p.oid
WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'split_exec')
ORDER BY 1"""

in_a_checkout = pytest.mark.skipif(not (TOP / ".git").exists(), reason="this is not a git checkout")
