import { once } from 'node:events';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import type { Pod } from '@caulk/pod-spec';

/** Asks the agent in this sandbox. The lab's config lets anyone in, and its certificate is new. */
export async function listPods(): Promise<Pod[]> {
  const options = { rejectUnauthorized: false, agent: false, timeout: 30_000 };
  const request = get('https://127.0.0.1:10250/pods', options);
  request.on('timeout', () => request.destroy(new Error('/pods did not answer')));
  const [response] = await once(request, 'response');
  const body = await text(response);
  // The agent has not read its manifests yet.
  if (response.statusCode === 503) return [];
  return JSON.parse(body).items ?? [];
}
