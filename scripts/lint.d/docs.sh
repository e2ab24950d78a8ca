# shellcheck shell=bash
# The manual builds as a site, with every link and anchor in place.
source scripts/docs.sh
