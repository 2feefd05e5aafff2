package userdata

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// The ways of reserving huge pages are in
// https://docs.kernel.org/admin-guide/mm/hugetlbpage.html

const defaultPageSize = 2 << 20

// pageSizes are as the kernel's command line spells them.
var pageSizes = map[string]int64{"": defaultPageSize, "2M": defaultPageSize, "2048K": defaultPageSize, "1G": 1 << 30, "1024M": 1 << 30}

var hugePagesFile = regexp.MustCompile(`^/proc/sys/vm/nr_hugepages$|^/sys/.*/hugepages-(\d{1,7})kB/nr_hugepages$`)

func (b *boot) setHugePages(size int64, count string) {
	// A kubelet that is already running sees them only if it is restarted.
	if size == 0 || b.family == AmazonLinux && !b.maybe("the kubelet sees late huge pages") {
		return
	}
	if b.HugePages == nil {
		b.HugePages = map[int64]string{}
	}
	b.HugePages[size] = kubelet.Trim(count)
}

// setKernelFile reports whether the file is one that sets huge pages.
func (b *boot) setKernelFile(name, content string) bool {
	match := hugePagesFile.FindStringSubmatch(name)
	if match != nil {
		kibibytes, _ := strconv.ParseInt(match[1], 10, 64) // It is empty for the default size.
		b.setHugePages(cmp.Or(kibibytes<<10, defaultPageSize), content)
	}
	return match != nil
}

// setKernelParameters takes the values of hugepagesz and hugepages, which may be lists.
func (b *boot) setKernelParameters(sizes, counts string) {
	sizeList := strings.Split(sizes, ",")
	for i, count := range kubelet.SplitList(counts, ",") {
		if i < len(sizeList) {
			b.setHugePages(pageSizes[strings.TrimSuffix(strings.ToUpper(sizeList[i]), "B")], count)
		}
	}
}

func (b *boot) setSysctl(assignment string) {
	if key, value, found := strings.Cut(assignment, "="); found && strings.ReplaceAll(strings.TrimSpace(key), "/", ".") == "vm.nr_hugepages" {
		b.setHugePages(defaultPageSize, value)
	}
}

// sysctl simulates the command, which takes assignments, or loads files of them.
func (s *shell) sysctl(args []string) {
	var files []string
	for _, arg := range args {
		s.setSysctl(arg)
		switch arg {
		case "--system":
			files = append(files, s.readDirAsModelled("/etc/sysctl.d")...)
			fallthrough
		case "-p", "--load":
			arg = "/etc/sysctl.conf"
		}
		if content, exists := s.readAsModelled(s.path(arg)); exists {
			files = append(files, content)
		}
	}
	if text := strings.Join(files, "\n"); s.spend(len(text)) {
		for line := range strings.Lines(text) {
			s.setSysctl(line)
		}
	}
}
