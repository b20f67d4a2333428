import { readFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { getApiAccess } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { stateDirOf } from '@caulk/service';
import type { Command } from 'commander';
import { printJson } from '../../output/print.js';
import { addCommand, type AgentOptions, connectToAgent, rootDirOption } from '../command.js';

export function addKubeconfigCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'kubeconfig',
    'Print a kubeconfig for this node. It holds a key that can run any command in any pod.',
    '(umask 077; caulk kubeconfig > node.kubeconfig)',
    'kubectl --kubeconfig node.kubeconfig get pods -A',
  )
    .option('--link', 'name the certificate files, which renew, instead of copying them in')
    .addOption(rootDirOption())
    .action(async (options: AgentOptions & { link?: boolean }) => {
      const { bus, rootDir, nodeName } = await connectToAgent(scope, options);
      const access = await bus.request(getApiAccess, null);
      const inStateDir = (file: string): string =>
        resolve(stateDirOf(rootDir, 'stream-proxy'), file);
      const clientFile = inStateDir(access.clientFile);
      const client = await readFile(clientFile, 'utf8');
      const keyAt = client.indexOf('-----BEGIN PRIVATE KEY-----');
      const trust = options.link
        ? { 'certificate-authority': inStateDir(access.authorityFile) }
        : { 'certificate-authority-data': btoa(access.authority) };
      const user = options.link
        ? { 'client-certificate': clientFile, 'client-key': clientFile }
        : {
            'client-certificate-data': btoa(client.slice(0, keyAt)),
            'client-key-data': btoa(client.slice(keyAt)),
          };
      const cluster = { server: access.server, 'tls-server-name': access.serverName, ...trust };
      const name = `caulk-${nodeName}`;
      // JSON is YAML, so every client reads it, and so can a script.
      printJson({
        apiVersion: 'v1',
        kind: 'Config',
        clusters: [{ name, cluster }],
        users: [{ name, user }],
        contexts: [{ name, context: { cluster: name, user: name } }],
        'current-context': name,
      });
    });
}
