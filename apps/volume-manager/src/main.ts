import { runAlone } from '@caulk/service';
import { start } from './index.js';

await runAlone('volume-manager', start);
