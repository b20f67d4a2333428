import { resolve } from 'node:path';
import { type Fields, listOf, textOf } from './fields.js';

const GROUP = 'client.authentication.k8s.io';
const VERSIONS = [`${GROUP}/v1`, `${GROUP}/v1beta1`];

/** How to run a kubeconfig's `exec` plugin. */
export interface ExecConfig {
  apiVersion: string;
  command: string;
  args: string[];
  /** Laid over the agent's own. */
  env: Record<string, string>;
  installHint?: string | undefined;
}

/** `cluster` is the kubeconfig's entry, and `ca` its authority. */
export function readExecConfig(
  exec: Fields,
  directory: string,
  cluster: Fields,
  ca: string | undefined,
): ExecConfig {
  const apiVersion = textOf(exec, 'apiVersion') ?? '';
  if (!VERSIONS.includes(apiVersion)) {
    throw new Error(`exec.apiVersion must be ${VERSIONS.join(' or ')}`);
  }
  const command = textOf(exec, 'command');
  if (!command) throw new Error('exec needs a command');
  if (exec.interactiveMode === 'Always') {
    throw new Error('a node has no terminal for its exec plugin: set interactiveMode to Never');
  }
  const args = listOf(exec, 'args');
  if (!args.every((arg) => typeof arg === 'string')) {
    throw new Error('each of exec.args must be text: put it in quotes');
  }
  const variables = listOf(exec, 'env').map((entry): [string, string] => {
    const fields = Object(entry) as Fields;
    const name = textOf(fields, 'name');
    if (!name) throw new Error('each of exec.env needs a name');
    return [name, textOf(fields, 'value') ?? ''];
  });
  const spec = {
    interactive: false,
    ...(exec.provideClusterInfo === true && { cluster: clusterInfo(cluster, ca) }),
  };
  const info = JSON.stringify({ apiVersion, kind: 'ExecCredential', spec });
  return {
    apiVersion,
    // A bare name is looked for on the PATH.
    command: command.includes('/') ? resolve(directory, command) : command,
    args,
    env: { ...Object.fromEntries(variables), KUBERNETES_EXEC_INFO: info },
    installHint: textOf(exec, 'installHint'),
  };
}

function clusterInfo(cluster: Fields, ca: string | undefined): Fields {
  const extensions = listOf(cluster, 'extensions').map((entry) => Object(entry) as Fields);
  return {
    server: cluster.server,
    'tls-server-name': cluster['tls-server-name'],
    'insecure-skip-tls-verify': cluster['insecure-skip-tls-verify'],
    'certificate-authority-data': ca && Buffer.from(ca).toString('base64'),
    'proxy-url': cluster['proxy-url'],
    config: extensions.find(({ name }) => name === `${GROUP}/exec`)?.extension,
  };
}
