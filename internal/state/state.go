// Package state keeps what nodeweir must remember, or tell its command line, in
// ConfigMaps. nodeweir creates them itself, so no GitOps tool reverts them.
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
	PauseName     = "nodeweir-pause"
)

// ErrNotInstalled is returned by Locate when it finds no nodeweir.
var ErrNotInstalled = errors.New("no nodeweir has run in this cluster")

// Locate finds the namespace of the cluster's one nodeweir. A caller who may
// not search the whole cluster gets the first of likely that has one.
func Locate(ctx context.Context, client kubernetes.Interface, likely ...string) (string, error) {
	found, err := client.CoreV1().ConfigMaps(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + StatusName})
	if apierrors.IsForbidden(err) {
		for _, namespace := range likely {
			if _, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, StatusName, metav1.GetOptions{}); err == nil {
				return namespace, nil
			}
		}
		return "", fmt.Errorf("name nodeweir's namespace, since you may not search for it: %w", err)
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
	return "", fmt.Errorf("nodeweir has run in several namespaces, so name one: %s", strings.Join(namespaces, ", "))
}

func objectMeta(name string) metav1.ObjectMeta {
	// Argo CD takes app.kubernetes.io/instance as a claim of ownership, and prunes.
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{"app.kubernetes.io/managed-by": "nodeweir"}}
}
