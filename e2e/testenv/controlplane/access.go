package controlplane

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	rbac "k8s.io/kubernetes/pkg/registry/rbac/rest"
)

// ServiceAccount returns a client config that acts as the account, which it
// creates if need be. The account has the permissions of every authenticated user,
// and those that the caller binds to it.
func (p *ControlPlane) ServiceAccount(ctx context.Context, namespace, name string) (*rest.Config, error) {
	if err := p.ensureBuiltInRoles(ctx); err != nil {
		return nil, err
	}
	accounts := p.Client.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("creating service account %s/%s: %w", namespace, name, err)
	}
	token, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("requesting a token for %s/%s: %w", namespace, name, err)
	}
	config := rest.CopyConfig(p.Config)
	config.BearerToken = token.Status.Token
	return config, nil
}

// ensureBuiltInRoles runs the API server's own start-up hook for RBAC. Run at
// the start, it is slow, and on a busy machine its deadline ends the process.
func (p *ControlPlane) ensureBuiltInRoles(ctx context.Context) error {
	p.rolesMu.Lock()
	defer p.rolesMu.Unlock()
	if _, err := p.Client.RbacV1().ClusterRoles().Get(ctx, "cluster-admin", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	_, hook, err := rbac.RESTStorageProvider{}.PostStartHook()
	if err != nil {
		return err
	}
	return hook(server.PostStartHookContext{Context: ctx, LoopbackClientConfig: p.Config})
}

// WriteKubeconfig saves a config's address and credentials in a file that lasts
// until Close, and returns its path.
func (p *ControlPlane) WriteKubeconfig(config *rest.Config) (string, error) {
	const name = "testenv"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return "", err
	}
	path := filepath.Join(p.dir, "kubeconfig-"+rand.Text())
	return path, os.WriteFile(path, content, 0o600)
}
