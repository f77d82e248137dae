# Checks what each file includes against the layers of the library.
# Run it from the root, with file names relative to it.

BEGIN {
    count = split("base host memory cuda transport mover protocol connect progress api group mpi tools", layers)
    for (i = 1; i <= count; ++i) rank[layers[i]] = i
    verbs = "^(infiniband|rdma)/"
    cuda = "^(cuda|nvml|driver_types)"
    io = "^(sys/(socket|un|epoll|eventfd|timerfd)\\.h|netinet/|arpa/|net/|netdb\\.h|poll\\.h|boost/asio)"
    clock = "_clock::now|clock_gettime|gettimeofday|rdtsc"
}

function report(problem) {
    print FILENAME ":" FNR ": " problem
    failed = 1
}

function exists(path,    line, found) {
    if (path == FILENAME) return 1
    found = (getline line < path) >= 0
    close(path)
    return found
}

function check_source(header, parts, depth) {
    if (!(file[2] in rank)) {
        report("src/" file[2] " is not a layer; give it a place in scripts/layering.awk")
    } else if (internal && rank[parts[1]] > rank[file[2]]) {
        report("src/" file[2] " may not include " header ", which is in a later layer")
    } else if (internal && file[2] == "transport" && parts[1] == "transport" && depth > 2 && parts[2] != file[3]) {
        report("one transport may not include another: " header)
    } else if (file[2] ~ /^(mover|protocol)$/ && (header ~ verbs || header ~ cuda || header ~ io ||
                                         (parts[1] == "transport" && depth > 2))) {
        report("src/" file[2] " sees only the link and memory interfaces, not " header)
    } else if (header ~ /^(support|tests|bench)\//) {
        report("the library may not include " header)
    }
}

FNR == 1 { split(FILENAME, file, "/"); depth_of_names = 0 }

# Two layers never see each other's headers, so the compiler cannot tell when both define one name.
file[1] == "src" || file[1] == "include" {
    if ($0 ~ /^namespace .*\{$/) {
        names[++depth_of_names] = NF == 2 ? "(" FILENAME ")" : $2
    } else if ($0 ~ /^\}( +\/\/ namespace.*)$/ || ($0 == "}" && names[depth_of_names] ~ /^boost/)) {
        --depth_of_names
    } else if ($0 ~ /^(class|struct|enum class) (MILLRACE_API )?[a-z_0-9]+( final)? [:{]/) {
        name = $1 == "enum" || $2 == "MILLRACE_API" ? $3 : $2
        for (i = depth_of_names; i >= 1; --i) name = names[i] "::" name
        if (name in defined_in && defined_in[name] != FILENAME)
            report(name " is also defined in " defined_in[name])
        defined_in[name] = FILENAME
    }
}

FILENAME ~ /^src\/(mover|protocol)\// && $0 !~ /^[ \t]*\/\// && $0 ~ clock {
    report("src/" file[2] " reads no clock; take the time as an argument")
}

/^[ \t]*#[ \t]*include[ \t]*["<]/ {
    header = $0
    sub(/^[^"<]*["<]/, "", header)
    sub(/[">].*/, "", header)
    depth = split(header, parts, "/")
    internal = depth > 1 && (parts[1] in rank) && exists("src/" header)

    if (header ~ /(^|\/)\.\.\//) {
        report("name " header " from an include directory, without ..")
    } else if (file[1] == "src") {
        check_source(header, parts, depth)
    } else if (file[1] == "include") {
        if (internal || header ~ verbs || header ~ cuda || header ~ /^(spdlog|fmt)\//)
            report("a public header may not include " header)
    } else if ((file[1] == "bench" && file[2] != "micro") || file[1] == "docs") {
        if (internal || header ~ /^millrace\/detail\//)
            report(file[1] "/ uses only the public interface, not " header)
    }
}

END { exit failed }
