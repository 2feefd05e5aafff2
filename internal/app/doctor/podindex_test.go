package doctor

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
)

func labelledPod(namespace string, i int, set map[string]string) *pod {
	return newPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("pod-", i), Labels: set}})
}

func TestTheIndexAgreesWithAPassOverEveryPod(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices string) string { all := strings.Split(choices, "|"); return all[random.IntN(len(all))] }
	var pods []*pod
	for i := range 300 {
		pods = append(pods, labelledPod(pick("x|y"), i, map[string]string{pick("a|b|c"): pick("1|2|"), pick("a|b|c"): pick("1|2|3")}))
	}
	index := newPodIndex(pods)
	for range 500 {
		requirement := func() string {
			return fmt.Sprintf(pick("%s=1|%s==2|%s=|%s!=1|%s in (1,3)|%s notin (2)|%s|!%s"), pick("a|b|c|d"))
		}
		selector, err := labels.Parse(requirement() + "," + requirement())
		if err != nil {
			t.Fatal(err)
		}
		want := sets.New[*pod]()
		for _, p := range pods {
			if p.Namespace == "x" && selector.Matches(labels.Set(p.Labels)) {
				want.Insert(p)
			}
		}
		if got := index.match("x", selector).all; len(got) != want.Len() || !want.HasAll(got...) {
			t.Fatalf("%s matches %d pods, and the index found %d", selector, want.Len(), len(got))
		}
	}
}

func TestASelectorTriesOnlyThePodsWithItsRarestLabel(t *testing.T) {
	var pods []*pod
	for i := range 1000 {
		pods = append(pods, labelledPod("shop", i, map[string]string{"all": "yes", "app": fmt.Sprint(i / 10), "team": "one"}))
	}
	selector := labels.SelectorFromSet(labels.Set{"all": "yes", "app": "7", "team": "one"})
	if tried := len(newPodIndex(pods).candidates("shop", selector)); tried != 10 {
		t.Errorf("%d pods are tried, want 10", tried)
	}
}
