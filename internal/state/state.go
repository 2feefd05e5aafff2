// Package state stores what must survive a restart, and what nodeweir's commands
// read, in ConfigMaps. nodeweir creates them itself, so no GitOps tool reverts them.
package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// The ConfigMaps, all in nodeweir's own namespace.
const (
	TemplatesName = "nodeweir-templates"
	StatusName    = "nodeweir-status"
	RemovalsName  = "nodeweir-removals"
	DemandName    = "nodeweir-demand"
	PricesName    = "nodeweir-prices"
	PauseName     = "nodeweir-pause"
)

// ErrNotInstalled is returned by Locate when it finds no nodeweir.
var ErrNotInstalled = errors.New("no nodeweir has run in this cluster")

// Locate finds the namespace of the cluster's one nodeweir. A caller who may
// not search the whole cluster gets the first of the likely namespaces that has one.
func Locate(ctx context.Context, client kubernetes.Interface, likely ...string) (string, error) {
	found, err := client.CoreV1().ConfigMaps(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + StatusName})
	if apierrors.IsForbidden(err) {
		for _, namespace := range likely {
			if _, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, StatusName, metav1.GetOptions{}); err == nil {
				return namespace, nil
			}
		}
		return "", fmt.Errorf("give nodeweir's namespace, because you may not search all namespaces for it: %w", err)
	}
	if err != nil {
		return "", fmt.Errorf("look for nodeweir: %w", err)
	}

	var namespaces []string
	for i := range found.Items {
		namespaces = append(namespaces, found.Items[i].Namespace)
	}
	switch len(namespaces) {
	case 0:
		return "", ErrNotInstalled
	case 1:
		return namespaces[0], nil
	}
	slices.Sort(namespaces)
	return "", fmt.Errorf("nodeweir has run in several namespaces, so give one of them: %s", strings.Join(namespaces, ", "))
}

func objectMeta(name string) metav1.ObjectMeta {
	// The label app.kubernetes.io/instance is left out, because Argo CD can take it
	// to mean that the object is its own, and prune it.
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{"app.kubernetes.io/managed-by": "nodeweir"}}
}

// wrap adds a ConfigMap's name to an error. It returns nil for nil.
func wrap(namespace, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ConfigMap %s/%s: %w", namespace, name, err)
}
