package guard_test

import (
	"context"
	"runtime"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"github.com/nodeweir/nodeweir/e2e/bench/large"
	"github.com/nodeweir/nodeweir/e2e/require"
)

const mebibyte = 1 << 20

func heap() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

func liveHeap() float64 {
	// The second collection empties the pools of buffers.
	runtime.GC()
	runtime.GC()
	return heap()
}

// BenchmarkSteadyMemory measures the cache of 5,000 nodes and their pods, beside
// the same objects in informers that drop managed fields, as the autoscaler's do.
func BenchmarkSteadyMemory(b *testing.B) {
	b.Run("replicas", func(b *testing.B) { measureHeap(b, newFixture(b, 5000)) })
	b.Run("distinct", func(b *testing.B) {
		f := newFixture(b, 5000)
		for _, pod := range f.Pods {
			pod.OwnerReferences = slices.Clone(pod.OwnerReferences)
			pod.OwnerReferences[0].UID = pod.UID
		}
		measureHeap(b, f)
	})
}

func dropManagedFields(object any) (any, error) {
	object.(metav1.Object).SetManagedFields(nil)
	return object, nil
}

func measureHeap(b *testing.B, f *fixture) {
	b.Helper()
	var ours, plain float64
	for b.Loop() {
		before := liveHeap()
		view, scheduler := f.watch(b)
		ours = liveHeap() - before

		ctx, stop := context.WithCancel(b.Context())
		factory := informers.NewSharedInformerFactoryWithOptions(f.client, 0, informers.WithTransform(dropManagedFields))
		factory.Core().V1().Pods().Informer()
		factory.Core().V1().Nodes().Informer()
		factory.Start(ctx.Done())
		factory.WaitForCacheSync(ctx.Done())
		plain = liveHeap() - before - ours
		stop()
		factory.Shutdown()
		runtime.KeepAlive(view)
		runtime.KeepAlive(scheduler)
	}
	b.ReportMetric(ours/mebibyte, "MiB")
	b.ReportMetric(plain/mebibyte, "baseline-MiB")
	b.ReportMetric(ours/plain, "of-baseline")
}

// BenchmarkHugeRequest asks about 10,000 pods in each of 20 options, half of
// which fit, and watches the heap, garbage included.
func BenchmarkHugeRequest(b *testing.B) {
	f := newFixture(b, 5000)
	pods, _ := f.pending(podMix{tooLarge: 0.5}, 10_000)
	guard, request := f.serve(b), f.request(b, pods)
	var extra float64
	for b.Loop() {
		b.StopTimer()
		before, done, peak := liveHeap(), make(chan struct{}), make(chan float64)
		go func() { peak <- peakHeap(done) }()
		b.StartTimer()
		require.NoError(b, large.Ask(b.Context(), guard.connection, request))
		close(done)
		extra = max(extra, <-peak-before)
	}
	if failedOpen := guard.total(b, "fail_open_total"); failedOpen > 0 {
		b.Errorf("the guard failed open %d times", failedOpen)
	}
	b.ReportMetric(float64(len(request))/mebibyte, "request-MiB")
	b.ReportMetric(extra/float64(len(request)), "peak/request")
}

func peakHeap(done <-chan struct{}) (peak float64) {
	for {
		select {
		case <-done:
			return max(peak, heap())
		case <-time.After(time.Millisecond):
			peak = max(peak, heap())
		}
	}
}
