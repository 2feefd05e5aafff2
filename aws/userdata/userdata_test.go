package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text)) // A buffer does not fail.
	_ = w.Close()
	return packed.String()
}

// multipartOf takes a media type and a body for each part.
func multipartOf(boundary string, parts ...string) string {
	text := "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"" + boundary + "\"\n\n"
	for part := range slices.Chunk(parts, 2) {
		text += "--" + boundary + "\nContent-Type: " + part[0] + "\n\n" + part[1] + "\n"
	}
	return text + "--" + boundary + "--\n"
}

// summary has each outcome in a few words, with ? for what is unknown.
func summary(data UserData) string {
	var outcomes []string
	for _, o := range data.Outcomes {
		s := o.Config.Override(o.Flags)
		var words []string
		add := func(name string, value any, set bool) {
			if set {
				words = append(words, fmt.Sprintf("%s:%v", name, value))
			}
		}
		add("pods", s.MaxPods, s.MaxPods != "")
		for name, values := range map[string]map[string]string{"label": s.Labels, "kube": s.KubeReserved, "system": s.SystemReserved, "evict": s.EvictionHard} {
			for key, value := range cloud.SortedByKey(values) {
				add(name, key+"="+value, true)
			}
		}
		add("taints", strings.Join(s.Taints, ","), len(s.Taints) > 0)
		add("disk", []string{"", "store", "any"}[o.Storage], o.Storage != ImageVolume)
		add("gpus", o.GPUs, o.GPUs != GPUSharing{})
		for size, count := range o.HugePages {
			add(fmt.Sprintf("huge%dM", size>>20), count, true)
		}
		slices.Sort(words)
		outcomes = append(outcomes, "("+strings.Join(words, " ")+")")
	}
	slices.Sort(outcomes)
	text := string(data.Family) + " " + strings.Join(slices.Compact(outcomes), " ")
	if data.Incomplete {
		text += " incomplete"
	}
	return strings.TrimSpace(strings.ReplaceAll(text, kubelet.Unknown, "?"))
}

const (
	bash           = "#!/bin/bash\nset -ex\n"
	bootstrap      = "/etc/eks/bootstrap.sh prod"
	nodeConfigHead = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n"
	// eksPart is what EKS adds for a managed node group, with no empty line after the header.
	eksPart = "--//\nContent-Type: text/x-shellscript; charset=\"us-ascii\"\n#!/bin/bash\nCA=eA==\n" +
		bootstrap + " --kubelet-extra-args '--node-labels=group=web --max-pods=17' --b64-cluster-ca $CA --use-max-pods false\n\n--//--"
	unread      = "evict:?= kube:?= pods:?"
	unreadOr200 = "(disk:any evict:?= kube:?= pods:200) (disk:any " + unread + ") (evict:?= kube:?= pods:200) (" + unread + ")"
)

func managed(script string) string {
	return strings.TrimSuffix(multipartOf("//", "text/x-shellscript", script), "--//--\n") + eksPart
}

// eksctl has the layout of eksctl's cloud-config for a self-managed group.
func eksctl(env, extra, command string) string {
	return `#cloud-config
packages: null
runcmd:
- ` + command + `
- - /var/lib/cloud/scripts/eksctl/common.sh
write_files:
- path: /etc/eksctl/kubelet-extra.json
  content: '` + extra + `'
- path: /etc/eksctl/kubelet.env
  permissions: "0644"
  content: "` + env + `"
- path: /var/lib/cloud/scripts/eksctl/common.sh
  content: |
    #!/bin/bash
    source /etc/eksctl/kubelet.env
    function ask() { curl -s "http://metadata.invalid/$1"; }
    LIMIT="${MAX_PODS:-}"
    ARGS=("--node-labels=${NODE_LABELS},life=$(ask life-cycle)")
    [[ -n "${NODE_TAINTS:-}" ]] && ARGS+=("--register-with-taints=${NODE_TAINTS}")
    [[ -n "${LIMIT}" ]] && ARGS+=("--max-pods=${LIMIT}")
    KUBELET_EXTRA_ARGS="${ARGS[@]}"
    EXTRA=/etc/eksctl/kubelet-extra.json
- path: /var/lib/cloud/scripts/eksctl/join.sh
  content: |
    #!/bin/bash
    source /var/lib/cloud/scripts/eksctl/common.sh
    /etc/eks/bootstrap.sh prod --kubelet-extra-args "${KUBELET_EXTRA_ARGS}" ${CLUSTER_ID:+--cluster-id "${CLUSTER_ID}"}
    jq -s '.[0] * .[1]' /etc/kubernetes/kubelet/kubelet-config.json "$EXTRA" > /tmp/merged
    mv /tmp/merged /etc/kubernetes/kubelet/kubelet-config.json
`
}

var cases = map[string]struct{ text, want string }{
	"empty":          {"", "()"},
	"nothing of use": {bash + "yum install -y htop # --max-pods=5", "()"},

	"bootstrap.sh": {bash + bootstrap + ` --kubelet-extra-args '--node-labels=a=b --register-with-taints=k=v:NoSchedule' \` + "\n  --local-disks raid0",
		"Amazon Linux (disk:store label:a=b taints:k=v:NoSchedule)"},
	"the kubelet's own limit":      {bash + bootstrap + " --use-max-pods false", "Amazon Linux (pods:110)"},
	"exported variables":           {bash + "export USE_MAX_PODS=false\nLOCAL_DISKS=raid0\nKUBELET_EXTRA_ARGS=--node-labels=a=b sudo -E " + bootstrap, "Amazon Linux (label:a=b pods:110)"},
	"an option beats its variable": {bash + "export KUBELET_EXTRA_ARGS=--max-pods=1\n" + bootstrap + " --kubelet-extra-args --max-pods=2", "Amazon Linux (pods:2)"},
	"a function and a log": {bash + "exec > >(tee /var/log/boot.log | logger -t boot) 2>&1\njoin() { local n=$1; " + bootstrap + ` --kubelet-extra-args "--max-pods=$((n * 2))"; }` + "\njoin 20 2>&1 | tee -a /tmp/log",
		"Amazon Linux (pods:40)"},
	"a bare return has the last status": {bash + "yes() { true; return; }\nno() { ! true; return; }\nyes && A=--max-pods=7\nno && A=--max-pods=8\n" + bootstrap + " --kubelet-extra-args $A",
		"Amazon Linux (pods:7)"},
	"allexport among other options": {bash + "set -eao pipefail\nset +o xtrace\nUSE_MAX_PODS=false\nset +xa\nLOCAL_DISKS=raid0\n" + bootstrap, "Amazon Linux (pods:110)"},
	"allexport by name":             {bash + "set -o allexport +o xtrace\nUSE_MAX_PODS=false\nset +o allexport\nLOCAL_DISKS=raid0\n" + bootstrap, "Amazon Linux (pods:110)"},
	"arguments from set":            {bash + "set -- --use-max-pods false\nset -u\n" + bootstrap + ` "$@"`, "Amazon Linux (pods:110)"},
	"a computed limit": {bash + "N=$(/etc/eks/max-pods-calculator.sh --instance-type-from-imds)\n" + bootstrap + ` --kubelet-extra-args "--node-labels=a=b --max-pods=$((N - 2))"`,
		"Amazon Linux (label:a=b pods:?)"},
	"a condition that only the node can decide": {bash + `A=--node-labels=team=x
if [ "$(curl -s http://metadata.invalid/life)" == spot ]; then A="$A,life=spot --max-pods=30"; else A+=",life=normal"; fi
` + bootstrap + ` --kubelet-extra-args "$A"`, "Amazon Linux (label:life=normal label:team=x) (label:life=spot label:team=x pods:30)"},
	"a condition that the text decides": {bash + "ENV=prod\ncase $ENV in dev) N=5;; pr*) N=50;; esac\nif false; then N=1; fi\n" + bootstrap + " --kubelet-extra-args --max-pods=$N", "Amazon Linux (pods:50)"},
	"retries and early exits":           {bash + "ping -c1 proxy || exit 1\nfor i in {1..5}; do " + bootstrap + " --kubelet-extra-args --max-pods=9 && break; done", "Amazon Linux (pods:9)"},
	"a script that a script writes":     {bash + "cd /opt\necho " + b64(gzipped(bash+bootstrap+` --kubelet-extra-args "$1"`)) + " | base64 -d | gzip -d > j.sh\n./j.sh --max-pods=7", "Amazon Linux (pods:7)"},
	"arguments from elsewhere":          {bash + bootstrap + ` --kubelet-extra-args "$(aws ssm get-parameter --name args)"`, "Amazon Linux (" + unread + ")"},
	"a script from elsewhere":           {bash + "curl -s https://boot.invalid | bash", "(disk:any " + unread + ") (" + unread + ")"},
	"an agent from elsewhere":           {bash + "curl -s https://agent.invalid | sudo bash -\n" + bootstrap, "Amazon Linux ()"},
	"a syntax error":                    {bash + "if then\nkubelet --max-pods=200", unreadOr200 + " incomplete"},

	"a managed group":           {managed(bash + "true"), "Amazon Linux (label:group=web pods:17)"},
	"a boundary without quotes": {strings.Replace(managed("true"), `"//"`, "//", 1), "Amazon Linux (label:group=web pods:17)"},
	"sed on bootstrap.sh":       {managed(`sed -i 's/^KUBELET_EXTRA_ARGS=.*/& --max-pods=90/' /etc/eks/bootstrap.sh`), "Amazon Linux (label:group=web pods:17) (label:group=web pods:90)"},
	"a profile for bootstrap":   {managed("cat <<-EOF > /etc/profile.d/b.sh\n\texport KUBELET_EXTRA_ARGS=\"--max-pods=64\"\n\tEOF\n"), "Amazon Linux (label:group=web pods:17) (label:group=web pods:64)"},
	"jq on the configuration":   {bash + bootstrap + "\nF=/etc/kubernetes/kubelet/kubelet-config.json\necho \"$(jq '.systemReserved.cpu=\"1\"' $F)\" > $F", "Amazon Linux () (kube:?=)"},
	"two calls":                 {managed(bootstrap + " --kubelet-extra-args '--max-pods=99'"), "Amazon Linux (label:group=web pods:17) (label:group=web pods:99)"},

	"a mount":           {bash + "mdadm --create /dev/md0 /dev/nvme[12]n1\nD=/var/lib/kubelet/\nmount /dev/md0 $D\n" + bootstrap, "Amazon Linux (disk:any)"},
	"fstab":             {bash + "echo '/dev/md0 /var/lib/kubelet xfs defaults 0 0' >> /etc/fstab", "(disk:any)"},
	"another directory": {bash + "mount /dev/nvme1n1 /data", "()"},
	"setup-local-disks": {managed("/bin/setup-local-disks raid0"), "Amazon Linux (disk:store label:group=web pods:17)"},

	"huge pages by sysctl": {bash + "echo 'vm.nr_hugepages = 512' | tee -a /etc/sysctl.d/90.conf\nsysctl --system\n" + bootstrap, "Amazon Linux (huge2M:512)"},
	"huge pages by sysfs":  {bash + "echo 4 > /sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages", "(huge1024M:4)"},
	"late huge pages":      {bash + bootstrap + "\nsysctl vm.nr_hugepages=8", "Amazon Linux () (huge2M:8)"},
	"huge pages at reboot": {bash + `grubby --update-kernel=ALL --args="hugepagesz=1G hugepages=2"`, "() (huge1024M:2)"},

	"eksctl": {gzipped(eksctl(`NODE_LABELS=tier=ci\nNODE_TAINTS=ci=yes:NoSchedule\nMAX_PODS=16`, `{"kubeReserved":{"cpu":"300m"}}`, "[/var/lib/cloud/scripts/eksctl/join.sh]")),
		"Amazon Linux (kube:cpu=300m label:life=? label:tier=ci pods:16 taints:ci=yes:NoSchedule)"},
	"eksctl with overrideBootstrapCommand": {eksctl(`NODE_LABELS=tier=ci`, `{}`, `[/bin/bash, -c, "source /var/lib/cloud/scripts/eksctl/common.sh; /etc/eks/bootstrap.sh prod --kubelet-extra-args --node-labels=$NODE_LABELS"]`),
		"Amazon Linux (label:life=? label:tier=ci) (label:tier=ci)"},
	"cloud-config with an encoded file": {"#cloud-config\nmounts: [[/dev/nvme1n1, /var/lib/kubelet]]\nwrite_files:\n- {path: /j.sh, encoding: gz+b64, content: " + b64(gzipped(bootstrap+" --use-max-pods false")) + "}\nruncmd: [sh /j.sh]",
		"Amazon Linux (disk:any pods:110)"},
	"kubeadm": {bash + "echo 'KUBELET_EXTRA_ARGS=--node-labels=a=b,id=$ID --register-with-taints=k:NoSchedule' > /etc/default/kubelet\nkubeadm join", "(label:a=b label:id=?ID taints:k:NoSchedule)"},
	"kOps": {bash + `DIR=/opt/kops
function fetch() {
  local -r file="$1"; shift
  while true; do for url in "$@"; do if ! curl -fLo "${file}" "${url}"; then continue; fi; return 0; done; sleep 60; done
}
case "$(uname -m)" in x86_64*) URL=https://a.invalid;; *) exit 1;; esac
cd $DIR
cat > conf/cluster_spec.yaml << '__EOF'
kubelet:
  maxPods: 200
__EOF
fetch nodeup $URL
( cd $DIR/bin; ./nodeup --conf=$DIR/conf/kube_env.yaml )`, unreadOr200},

	"NodeConfig": {"---\n" + nodeConfigHead + "  kubelet:\n    config: {maxPods: 120, registerWithTaints: [{key: k, effect: NoExecute}]}\n    flags: ['--node-labels=a=b']\n  instance: {localStorage: {strategy: RAID0}}",
		"Amazon Linux (disk:store label:a=b pods:120 taints:k=:NoExecute)"},
	"NodeConfig in JSON": {`{"apiVersion":"node.eks.aws/v1alpha1","kind":"NodeConfig","spec":{"instance":{"localStorage":{"strategy":"RAID10"}}}}`, "Amazon Linux (disk:any)"},
	"NodeConfigs are merged": {multipartOf("B",
		"application/node.eks.aws", nodeConfigHead+"  kubelet: {config: {maxPods: 17, kubeReserved: {cpu: 1, memory: 1Gi}}, flags: ['--node-labels=a=1,b=1']}\n  instance: {localStorage: {strategy: RAID0}}",
		"application/node.eks.aws", b64(gzipped(nodeConfigHead+"  kubelet: {config: {maxPods: 58, kubeReserved: {cpu: 2}}, flags: ['--node-labels=b=2']}\n  instance: {localStorage: {strategy: Mount}}"))),
		"Amazon Linux (kube:cpu=2 kube:memory=1Gi label:a=1 label:b=2 pods:58)"},
	"nested MIME": {multipartOf("outer", `multipart/mixed; boundary="inner"`, "--inner\nContent-Type: application/node.eks.aws\n\n"+nodeConfigHead+"  kubelet: {config: {maxPods: 3}}"), "Amazon Linux (pods:3)"},
	"a NodeConfig that a script writes": {bash + "cat > /etc/eks/nodeadm.d/zone.yaml <<EOF\n" + nodeConfigHead + "  kubelet:\n    flags:\n    - --node-labels=a=b,id=$(hostname)\nEOF\n",
		"Amazon Linux (label:a=b label:id=?)"},
	"nodeadm init":           {bash + "cat <<'EOF' >/n.yaml\n" + nodeConfigHead + "  kubelet: {config: {maxPods: 4}}\nEOF\nnodeadm init -c file:///n.yaml", "Amazon Linux (pods:4)"},
	"a malformed NodeConfig": {nodeConfigHead + "\tkubelet: [", "(disk:any " + unread + ") (" + unread + ") incomplete"},

	"Bottlerocket": {`[settings.kubernetes]
"max-pods" = 40
cluster-dns-ip = ["10.0.0.10"]
api-server = "https://a.b.c.invalid"
[settings.kubernetes.node-labels]
"example.com/tier" = "db"
[settings.kubernetes.node-taints]
db = ["yes:NoSchedule", "yes:NoExecute"]
old = ":NoSchedule"
[settings.kubernetes.eviction-hard]
memory.available = "15%"
[settings.kernel.sysctl]
"vm.nr_hugepages" = "64"
[settings.bootstrap-commands.disks]
commands = [["apiclient", "ephemeral-storage", "init"], ["apiclient", "ephemeral-storage", "bind", "--dirs", "/var/lib/kubelet"]]
mode = "always"
[settings.kubelet-device-plugins.nvidia]
device-sharing-strategy = "time-slicing"
time-slicing = {replicas = 4, rename-by-default = false}`,
		"Bottlerocket (disk:store evict:memory.available=15% gpus:{4 false false} huge2M:64 label:example.com/tier=db pods:40 taints:db=yes:NoSchedule,db=yes:NoExecute,old=:NoSchedule)"},
	"Bottlerocket with dotted keys": {"settings.kubernetes.max-pods = 8\nsettings.boot.kernel-parameters = {hugepagesz = ['1G'], hugepages = ['2']}", "Bottlerocket (huge1024M:2 pods:8)"},
	"a bootstrap container":         {"[settings.bootstrap-containers.a]\nmode = 'once'\nuser-data = '" + b64("apiclient set kubernetes.max-pods=99") + "'", "Bottlerocket (disk:any pods:99) (disk:any)"},

	"Windows": {"<powershell>\n[string]$Script = \"$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1\"\n$Tier = 'win'\n$Id = Get-Id\n# -KubeletExtraArgs '--max-pods=1'\n" +
		"& $Script -EKSClusterName prod `\n -KubeletExtraArgs \"--node-labels=tier=$tier,id=$Id --register-with-taints=os=windows:NoSchedule\" 3>&1\n</powershell>",
		"Windows (label:id=? label:tier=win taints:os=windows:NoSchedule)"},
}

func TestParse(t *testing.T) {
	for name, test := range cases {
		forms := map[string]string{"plain": test.text, "gzipped": gzipped(test.text), "encoded twice": b64(test.text)}
		if !isGzip(test.text) {
			forms["with a BOM and CRLF"] = "\ufeff" + strings.ReplaceAll(test.text, "\n", "\r\n")
		}
		for form, text := range forms {
			if got := summary(parse(b64(text))); got != test.want {
				t.Errorf("%s, %s:\n got %s\nwant %s", name, form, got, test.want)
				break
			}
		}
	}
}

func TestMaxPodsExpression(t *testing.T) {
	for text, want := range map[string]int64{
		"250": 250, "((default_enis - 1) * (ips_per_eni - 1)) + 2": 20, "max_pods < 30 ? 30 : max_pods": 30, "later_variable": 0, "1 / 0": 0, "-4": 0, "[1]": 0,
	} {
		expression := parse(b64(nodeConfigHead + "  kubelet: {maxPodsExpression: '" + text + "'}")).Outcomes[0].MaxPodsExpression
		if got, known := expression.MaxPods(3, 10, 29); known != (want > 0) || known && got != want {
			t.Errorf("%s gave %d, %t; want %d", text, got, known, want)
		}
	}
}

func TestWorkIsBounded(t *testing.T) {
	layers, aliases := "x", "#cloud-config\na0: &a0 [x]\n"
	for i := range 12 {
		layers = multipartOf(fmt.Sprintf("b%dx", i), "text/plain", layers)
		aliases += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	for name, text := range map[string]string{
		"a gzip bomb":        gzipped(strings.Repeat("# padding\n", 1<<17)),
		"layers of MIME":     layers,
		"YAML aliases":       aliases + "runcmd: *a12",
		"nested TOML":        "settings.a = " + strings.Repeat("[", 50000),
		"a long TOML key":    "settings" + strings.Repeat(".a", 50000) + " = 1",
		"nested shell":       bash + strings.Repeat("$(", 50000),
		"recursion":          bash + "f() { f; f; }; f",
		"a doubling string":  bash + "a=x\n" + strings.Repeat("a=$a$a\n", 64),
		"a doubling file":    bash + "echo x > f\n" + strings.Repeat("cat f f >> f\n", 64),
		"nested loops":       bash + strings.Repeat("for i in {1..16}; do ", 12) + ":" + strings.Repeat("; done", 12),
		"brace expansion":    bash + "echo " + strings.Repeat("{1..99}", 3),
		"a script of itself": bash + "echo 'bash /a' > /a; bash /a",
	} {
		t.Run(name, func(t *testing.T) {
			if data := parse(b64(text)); !data.Incomplete || !strings.Contains(summary(data), "pods:?") {
				t.Errorf("got %s", summary(data))
			}
		})
	}
}

func TestNothingRuns(t *testing.T) {
	directory := t.TempDir()
	t.Setenv("LIMIT", "7")
	data := parse(b64(bash + "cd " + directory + "\necho x > written; touch touched\n" + bootstrap + ` --kubelet-extra-args "--max-pods=$LIMIT --node-labels=a=$(cat /etc/passwd),b=$(echo /et*)"`))
	if got, want := summary(data), "Amazon Linux (label:a=? label:b=/et* pods:?)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if entries, err := os.ReadDir(directory); err != nil || len(entries) > 0 {
		t.Errorf("the script left %v (%v)", entries, err)
	}
}

// FuzzParse calls parse, which does not recover from a panic.
func FuzzParse(f *testing.F) {
	for _, test := range cases {
		f.Add(test.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		data := parse(b64(text))
		if len(data.Outcomes) == 0 || summary(data) != summary(parse(b64(text))) {
			t.Errorf("got %s, and then %s", summary(data), summary(parse(b64(text))))
		}
	})
}
