import { CONFIDENTIAL } from '../cluster/catalogue.js';
import { ofCluster } from './cluster-invariant.js';

/** A Secret's data travels in base64. */
const FORMS = [CONFIDENTIAL, Buffer.from(CONFIDENTIAL).toString('base64')];

/** No secret or token is in a log, an event, a pod's status or a file that is not in memory. */
export const keepsSecrets = ofCluster('keeps-secrets', (cluster, { kernel: { events } }, fail) => {
  const check = (place: string, content: string | Uint8Array): void => {
    const text = typeof content === 'string' ? content : Buffer.from(content).toString();
    if (FORMS.some((form) => text.includes(form))) fail(`a secret is in ${place}: ${text}`);
  };
  events.on('log', (line) => check(`the log of ${line.service}`, JSON.stringify(line)));
  events.on('published', ({ subject, data }) => {
    if (subject.includes('.event.')) check(subject, data);
  });
  events.on('written', (path, { device, content }) => {
    if (device.type !== 'tmpfs') check(path, content);
  });
  cluster.events.on('statusReported', ({ id }, status) =>
    check(`the status of ${id}`, JSON.stringify(status)),
  );
  return {};
});
