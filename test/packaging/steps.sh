# What try-installs does inside its roots.
# shellcheck shell=bash
shopt -s nullglob

get_clone() {
    git clone -q file:///srv/split_exec.git
    cd split_exec || return
}

get_tarball() {
    mkdir split_exec
    cd split_exec || return
    tar -xf /srv/*.tar.gz --strip-components=1
}

# follow PAGE HEADING [N] runs the first, or the Nth, shell block under that heading. The manual is
# written for PostgreSQL 15, and tells readers to put their own version.
follow() {
    local commands major
    major=$(apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-//p')
    commands=$(awk -v heading="## $2" -v wanted="${3:-1}" '
        /^## / { under = $0 == heading }
        /^```$/ { inside = 0 }
        inside && block == wanted
        under && /^```sh$/ { inside = 1; block++ }' "$1")
    commands=${commands//15/$major}
    bash -euxc "${commands:?}"
}

sql() {
    (cd / && sudo -u postgres psql -XAt "$@")
}

# The server already preloads another library, which the manual's commands must keep.
turn_on() {
    sudo pg_ctlcluster "$(ls /usr/lib/postgresql)" main restart
    follow README.md 'Install it' 2
    [ "$(sql -c 'SHOW shared_preload_libraries')" = 'pg_stat_statements, split_exec' ]
}

# check_installation TOOLKIT. These roots have no driver: a service must run, and say so.
check_installation() {
    local reason='not installed'
    [ -z "$1" ] || reason='no NVIDIA driver'
    sql -f /srv/split-query.sql
    sql -c 'SELECT reason FROM split_exec.devices' | grep "$reason"
    # The service compiles with the NVRTC that was installed beside it.
    [ -z "$1" ] || "$(find /usr/lib/postgresql -name split_exec_device)" --compile 90 \
        <<<'__global__ void nothing() {}' | grep registers
}

check_removal() {
    local major
    major=$(ls /usr/lib/postgresql)
    sql -c 'DROP EXTENSION split_exec' -c 'DROP SCHEMA split_exec'
    follow docs/installation.md 'Removing it'
    [ "$(sql -c 'SHOW shared_preload_libraries')" = pg_stat_statements ]
    sudo apt-get purge "postgresql-$major-split-exec*"
    [ -z "$(find /usr -name '*split?exec*')" ]
    sudo pg_ctlcluster "$major" main restart
}
