package userdata

import (
	"maps"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

const (
	// maxWork bounds all the boots of one document together. A byte of text costs 1.
	maxWork = 16 << 20
	// stepCost is the cost of a command or of a variable's value, apart from its text.
	stepCost = 100
	// maxChoices bounds the choices that are explored one by one.
	maxChoices = 48
)

// reader is what the boots of one document share.
type reader struct {
	// searchable is the text that may still be searched for mentions, which is slow.
	work, searchable allowance
	incomplete       bool
	// These keep what is costly to work out, by its text.
	mentioned   map[string][]func(*boot)
	scripts     map[string]*syntax.File
	expressions map[string]*Expression
}

func newReader() *reader {
	return &reader{
		work: maxWork, searchable: 2 * maxUnpacked,
		mentioned: map[string][]func(*boot){}, scripts: map[string]*syntax.File{}, expressions: map[string]*Expression{},
	}
}

// choice identifies something that only the node can decide, such as a condition in a script.
// It is a node of a syntax tree, or a text.
type choice any

// boot is an imagined first boot of an instance. It follows the user data on a model of the
// instance's files, and decides each choice one way.
type boot struct {
	*reader
	Outcome
	// family is set once something has started a kubelet.
	family Family

	// Each choice is decided as usual, except for one.
	usual     bool
	exception choice
	choices   []choice

	files map[string]*file
	// kubeletArgs is the kubelet's command line.
	kubeletArgs string
	nodeConfigs []nodeConfig
	// unfollowed is the text of commands and files whose effect is not modelled.
	unfollowed []string
	// ranUnseen reports that a script ran whose text is not in the user data.
	ranUnseen bool
	// overLimit reports that the user data needed too much work to follow, and gaveUp that a script
	// exited with an error.
	overLimit, gaveUp bool
	depth             int
}

type file struct {
	content string
	// followed reports that the file's effect is modelled, and named that a command named it.
	followed, named bool
}

// explore boots with every choice decided one way, then the other, and then with each choice as
// the one exception. That finds the ends of a range without trying every combination.
func (r *reader) explore(doc *document) []*boot {
	boots := []*boot{r.boot(doc, true, nil), r.boot(doc, false, nil)}
	for _, base := range boots[:2] {
		for _, exception := range base.choices {
			if r.work > 0 {
				boots = append(boots, r.boot(doc, base.usual, exception))
			}
		}
	}
	return boots
}

// boot keeps cloud-init's order, in which runcmd follows the scripts.
func (r *reader) boot(doc *document, usual bool, exception choice) *boot {
	b := &boot{
		reader: r, usual: usual, exception: exception, files: map[string]*file{},
		nodeConfigs: slices.Clone(doc.nodeConfigs), unfollowed: slices.Clone(doc.malformed), ranUnseen: doc.includes || doc.incomplete,
	}
	for _, text := range doc.boothooks {
		b.runScript(text)
	}
	for _, config := range doc.cloudConfigs {
		b.runCommands(config.BootCommands)
		b.applyCloudConfig(config)
	}
	b.runFiles(func(name string, _ *file) bool { return strings.HasPrefix(name, "/var/lib/cloud/scripts/per-") })
	for _, text := range doc.scripts {
		b.runScript(text)
	}
	for _, config := range doc.cloudConfigs {
		b.runCommands(config.RunCommands)
	}
	// A systemd unit or cron may start a script that nothing here did.
	b.runFiles(func(name string, f *file) bool { return strings.HasPrefix(f.content, "#!") && b.maybe(name) })

	for _, text := range doc.powerShell {
		b.applyPowerShell(text)
	}
	for _, settings := range doc.bottlerocket {
		b.applyBottlerocket(settings)
	}
	b.applyNodeConfigs()
	b.applyEksctlConfig()
	b.finish()
	return b
}

func (b *boot) finish() {
	b.Flags = b.Flags.Merge(kubelet.ParseFlags(b.kubeletArgs))
	if b.ranUnseen && b.family == UnknownFamily || b.overLimit {
		b.Config = kubelet.Unread().Merge(b.Config)
		if b.maybe("a disk is mounted out of sight") {
			b.Storage = AnyDisk
		}
	}
	for _, name := range b.fileNames() {
		if f := b.files[name]; !f.followed {
			b.unfollowed = append(b.unfollowed, f.content)
		}
	}
	for _, text := range b.unfollowed {
		b.applyMentions(text)
	}
}

// maybe decides a choice.
func (b *boot) maybe(c choice) bool {
	if len(b.choices) < maxChoices && !slices.Contains(b.choices, c) {
		b.choices = append(b.choices, c)
	}
	return b.usual != (c == b.exception)
}

// spend reports whether there was work left.
func (b *boot) spend(work int) bool {
	if b.work -= allowance(work); b.work <= 0 {
		b.overLimit, b.incomplete = true, true
	}
	return !b.overLimit
}

func (b *boot) fileNames() []string { return slices.Sorted(maps.Keys(b.files)) }

func (b *boot) runFiles(wanted func(name string, f *file) bool) {
	for _, name := range b.fileNames() {
		if f := b.files[name]; !f.followed && wanted(name, f) {
			f.followed = true
			b.runScript(f.content)
		}
	}
}

// follow returns a file's content, and takes its effect as modelled.
func (b *boot) follow(name string) (content string, exists bool) {
	f, exists := b.files[name]
	if !exists {
		return "", false
	}
	f.followed = true
	return f.content, true
}

// followDirectory follows the files of a directory, in the order of their names.
func (b *boot) followDirectory(directory string) (contents []string) {
	for _, name := range b.fileNames() {
		if path.Dir(name) == directory {
			content, _ := b.follow(name)
			contents = append(contents, content)
		}
	}
	return contents
}

func (b *boot) write(name, content string, appending bool) {
	if strings.HasPrefix(name, "/dev/") || b.setKernelFile(name, content) {
		return
	}
	if name == "/etc/fstab" {
		b.mount(strings.Fields(content))
	}
	if old, exists := b.files[name]; exists && appending {
		content = old.content + content
	}
	if b.spend(len(content)) {
		b.files[name] = &file{content: content}
	}
}

// mount notes a mount, link or move that involves the kubelet's directory or one above it.
func (b *boot) mount(words []string) {
	if slices.ContainsFunc(words, func(word string) bool {
		return slices.Contains([]string{"/var/lib/kubelet", "/var/lib", "/var"}, path.Clean(word))
	}) {
		b.Storage = AnyDisk
	}
}
