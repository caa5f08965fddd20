"""YAML through libyaml, which is ten times as fast, where PyYAML was built with it."""

import yaml

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
