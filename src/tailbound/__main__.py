import sys

from tailbound.cli import main

sys.exit(main())
