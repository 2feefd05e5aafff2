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
	// maxWork bounds the work of all the boots of one document together. A byte of text costs 1.
	maxWork = 16 << 20
	// stepCost is the cost of a command or of a variable's value, apart from its text.
	stepCost = 100
	// maxChoices bounds the choices that are explored one by one.
	maxChoices = 48
)

// simulator runs the boots of one document, and has the budgets and caches that they share.
type simulator struct {
	// searchBudget is how many more bytes may be searched for mentions, which is slow.
	workBudget, searchBudget budget
	incomplete               bool
	// These cache costly results. The key is the source text.
	mentioned   map[string][]func(*boot)
	scripts     map[string]*syntax.File
	expressions map[string]*Expression
}

func newSimulator() *simulator {
	return &simulator{
		workBudget: maxWork, searchBudget: 2 * maxUnpacked,
		mentioned: map[string][]func(*boot){}, scripts: map[string]*syntax.File{}, expressions: map[string]*Expression{},
	}
}

// choice identifies something that only the node can decide, such as a condition in a script.
// It is a node of a syntax tree, or a text.
type choice any

// boot is a simulated first boot of an instance. It applies the user data to a model of the
// instance's files, and gives each choice one answer.
type boot struct {
	*simulator
	Outcome
	// family is set once something has started a kubelet.
	family Family

	// Every choice gets defaultAnswer, except flipped, which gets the opposite. choices are those met so far.
	defaultAnswer bool
	flipped       choice
	choices       []choice

	files map[string]*file
	// kubeletArgs is the kubelet's command line.
	kubeletArgs string
	nodeConfigs []nodeConfig
	// unmodelled is the text of commands and files whose effect is not modelled. It is searched for mentions.
	unmodelled []string
	// ranUnknownScript reports that a script ran whose text is not in the user data.
	ranUnknownScript bool
	// overLimit reports that the user data needed too much work to simulate.
	// exitedWithError reports that a script ran exit with a status other than 0.
	overLimit, exitedWithError bool
	depth                      int
}

type file struct {
	content string
	// modelled reports that the file's effect is modelled, so it is not searched for mentions.
	// passedToCommand reports that it was an argument of a command that is not modelled.
	modelled, passedToCommand bool
}

// explore boots once with every choice true and once with every choice false. It then repeats each of
// those with one choice flipped at a time. That finds the ends of a range without trying every combination.
func (s *simulator) explore(doc *document) []*boot {
	boots := []*boot{s.boot(doc, true, nil), s.boot(doc, false, nil)}
	for _, base := range boots[:2] {
		for _, flipped := range base.choices {
			if s.workBudget > 0 {
				boots = append(boots, s.boot(doc, base.defaultAnswer, flipped))
			}
		}
	}
	return boots
}

// boot keeps cloud-init's order, in which runcmd follows the scripts.
func (s *simulator) boot(doc *document, defaultAnswer bool, flipped choice) *boot {
	b := &boot{
		simulator: s, defaultAnswer: defaultAnswer, flipped: flipped, files: map[string]*file{},
		nodeConfigs: slices.Clone(doc.nodeConfigs), unmodelled: slices.Clone(doc.malformed), ranUnknownScript: doc.includes || doc.incomplete,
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
	if b.ranUnknownScript && b.family == UnknownFamily || b.overLimit {
		b.Config = kubelet.UnknownSettings().Merge(b.Config)
		if b.maybe("a disk is mounted out of sight") {
			b.Storage = AnyDisk
		}
	}
	for _, name := range b.fileNames() {
		if f := b.files[name]; !f.modelled {
			b.unmodelled = append(b.unmodelled, f.content)
		}
	}
	for _, text := range b.unmodelled {
		b.applyMentions(text)
	}
}

// maybe decides a choice.
func (b *boot) maybe(c choice) bool {
	if len(b.choices) < maxChoices && !slices.Contains(b.choices, c) {
		b.choices = append(b.choices, c)
	}
	return b.defaultAnswer != (c == b.flipped)
}

// spend takes work from the budget, and reports whether the boot is still within its limits.
func (b *boot) spend(work int) bool {
	if b.workBudget -= budget(work); b.workBudget <= 0 {
		b.overLimit, b.incomplete = true, true
	}
	return !b.overLimit
}

func (b *boot) fileNames() []string { return slices.Sorted(maps.Keys(b.files)) }

func (b *boot) runFiles(wanted func(name string, f *file) bool) {
	for _, name := range b.fileNames() {
		if f := b.files[name]; !f.modelled && wanted(name, f) {
			f.modelled = true
			b.runScript(f.content)
		}
	}
}

// readAsModelled returns a file's content, and marks the file as modelled.
func (b *boot) readAsModelled(name string) (content string, exists bool) {
	f, exists := b.files[name]
	if !exists {
		return "", false
	}
	f.modelled = true
	return f.content, true
}

// readDirAsModelled calls readAsModelled for each file of a directory, in the order of their names.
func (b *boot) readDirAsModelled(directory string) (contents []string) {
	for _, name := range b.fileNames() {
		if path.Dir(name) == directory {
			content, _ := b.readAsModelled(name)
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
