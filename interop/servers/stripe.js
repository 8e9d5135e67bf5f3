// stripe-stateful-mock. Its own command would listen on every interface.

import { createExpressApp } from 'stripe-stateful-mock';

const server = createExpressApp().listen(0, '127.0.0.1', () => console.log(server.address().port));
