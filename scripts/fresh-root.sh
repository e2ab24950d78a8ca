#!/usr/bin/env bash
# Usage: scripts/fresh-root.sh [--user] [--share DIRECTORY] COMMAND [ARG...]
#
# Runs a command as a new user would: in a clone of the last commit, in a minimal Debian 12 that is
# thrown away afterwards. It runs as root, or with --user as an ordinary user who has sudo.
# DIRECTORY appears at /mnt. The root has this host's kernel, devices and network, so it is a clean
# slate and no sandbox.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
BASE=build/fresh-root/bookworm.tar
HOST_PACKAGES=(debootstrap debian-archive-keyring git)

# The mirror that this host uses for the archive with the given label.
mirror() {
    # shellcheck disable=SC2016 # It is for apt to expand.
    apt-get indextargets --format '$(REPO_URI)' "Label: $1" | sed -n 1p
}

make_base() {
    local main http_proxy=${http_proxy-}
    main=$(mirror Debian)
    [[ -n $main ]] || die "apt knows no Debian mirror; run: apt-get update"
    eval "$(apt-config shell http_proxy Acquire::http::Proxy)"
    echo "dev: making $BASE" >&2
    http_proxy=$http_proxy unshare --mount debootstrap --variant=minbase bookworm "$scratch/base" \
        "$main" >"$scratch/log" 2>&1 || die "$(tail "$scratch/log")"
    rm "$scratch"/base/var/cache/apt/archives/*.deb
    tar --create --file "$BASE.new" --directory "$scratch/base" .
    mv "$BASE.new" "$BASE"
}

# Only what the host needs in order to reach packages: no program, and no list of packages.
copy_configuration() {
    local file security
    for file in /etc/{hosts,resolv.conf,pip.conf} /usr/local/share/ca-certificates; do
        [[ ! -e $file ]] || cp --recursive --dereference --parents "$file" "$root"
    done
    for file in .config/pip/pip.conf .pip/pip.conf .cargo/config.toml; do
        [[ ! -e $HOME/$file ]] || install -D -m 644 "$HOME/$file" "$root$home/$file"
    done
    apt-config dump Acquire::{http,https,Check-Date,Check-Valid-Until} >"$root/etc/apt/apt.conf.d/host"
    security=$(mirror Debian-Security)
    [[ -z $security ]] || echo "deb $security bookworm-security main" >>"$root/etc/apt/sources.list"
    # Nothing here has to survive a crash, and no package may start a service.
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
}

# The kernel refuses user namespaces to a process under chroot, and the tests need them.
enter() {
    mount --bind "$root" "$root"
    mount -t proc proc "$root/proc"
    mount --rbind /sys "$root/sys"
    mount --rbind /dev "$root/dev"
    mount -t tmpfs shm "$root/dev/shm"
    [[ -z $share ]] || mount --bind "$share" "$root/mnt"
    cd "$root"
    pivot_root . media
    hash -r
    umount --lazy /media
}

add_user() {
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq sudo >/dev/null 2>&1
    useradd --home-dir "$home" --shell /bin/bash "$user"
    printf '%s\n' "$user ALL=NOPASSWD: ALL" 'Defaults env_keep += "*_proxy"' >/etc/sudoers.d/user
    chown --recursive "$user:" "$home"
    # So that it is still for the command to fetch them.
    rm -r /var/lib/apt/lists/*
}

# The first process of the namespaces. When it ends, so do all that the command left.
run_inside() {
    local name path=/usr/bin:/bin variables=()
    set -euo pipefail
    enter
    if [[ $user == root ]]; then path+=:/usr/sbin:/sbin; else add_user; fi
    for name in TERM {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY PIP_{CERT,INDEX_URL,DEFAULT_TIMEOUT}; do
        [[ ! -v $name ]] || variables+=("$name=${!name}")
    done
    cd "$home/sennit"
    setpriv --reuid "$user" --regid "$user" --init-groups env --ignore-environment \
        "PATH=$path" "HOME=$home" "USER=$user" LANG=C.UTF-8 "${variables[@]}" "$@"
    # Not the last command, or bash would hand it this place, where signals are ignored.
    exit
}

if ((EUID != 0)); then
    echo "dev: about to use sudo to make a fresh root, and to install on this host whichever" \
        "it lacks of: ${HOST_PACKAGES[*]}" >&2
    exec sudo --preserve-env "$0" "$@"
fi
export user=root home=/root share='' root
while [[ ${1-} == --* ]]; do
    case $1 in
    --user) user=user home=/home/user ;;
    --share) share=$(readlink -e "$2") && shift ;;
    *) set -- && break ;;
    esac
    shift
done
cd "$(dirname "$(readlink -f "$0")")/.."
source scripts/lib.sh
(($# > 0)) || die "usage: scripts/fresh-root.sh [--user] [--share DIRECTORY] COMMAND [ARG...]"

# What is made under build/ stays the checkout's owner's to remove.
install -d -o "$(stat -c %u .)" build "${BASE%/*}"
need_apt "${HOST_PACKAGES[@]}"
scratch=$(mktemp -d -p /var/tmp)
trap 'rm -rf --one-file-system "$scratch"' EXIT
root=$scratch/root
[[ -e $BASE ]] || make_base
mkdir "$root"
tar --extract --file "$BASE" --directory "$root"
copy_configuration
git clone --quiet --no-hardlinks . "$root$home/sennit"

export -f enter add_user run_inside
unshare --mount --pid --kill-child bash -c 'run_inside "$@"' bash "$@"
